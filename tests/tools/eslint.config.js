"use strict";
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  {
    files: ["tests/tools/{browser,perfetto-sql,eslint.config.js}"],
    rules: js.configs.recommended.rules,
    languageOptions: { sourceType: "commonjs", globals: globals.node },
  },
  { files: ["src/**/*.js"], rules: js.configs.recommended.rules, languageOptions: { globals: globals.browser } },
];
