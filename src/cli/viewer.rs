//! Serves one page and one trace on loopback. The page hands the trace to Perfetto by
//! `postMessage`, so no other site may read it and any port will do.

use std::fs::File;
use std::io::Seek;
use std::net::{Ipv4Addr, TcpListener};

use anyhow::anyhow;
use minijinja::{Environment, context};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use tiny_http::{Header, Method, Request, Response, ResponseBox, Server};

pub struct Viewer {
    server: Server,
    port: u16,
    /// `/<128 random bits>/`: other users of the machine can reach the port too.
    prefix: String,
}

impl Viewer {
    pub fn bind(port: u16) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        let port = listener.local_addr()?.port();
        let prefix = format!("/{:016x}{:016x}/", getrandom::u64()?, getrandom::u64()?);
        Ok(Self {
            server: Server::from_listener(listener, None).map_err(|error| anyhow!(error))?,
            port,
            prefix,
        })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, self.prefix)
    }

    pub fn serve(
        self,
        mut trace: File,
        ui: &str,
        title: &str,
        file_name: &str,
    ) -> anyhow::Result<()> {
        let page = Environment::new().render_named_str(
            "viewer.html",
            include_str!("viewer.html"),
            context! { ui, title, file_name, script => include_str!("viewer.js") },
        )?;
        for request in self.server.incoming_requests() {
            let response = match self.resource(&request) {
                Some("") => {
                    with_type(Response::from_string(&page).boxed(), "text/html; charset=utf-8")
                }
                Some("trace") => {
                    trace.rewind()?;
                    with_type(
                        Response::from_file(trace.try_clone()?).boxed(),
                        "application/octet-stream",
                    )
                }
                _ => Response::empty(404).boxed(),
            };
            if let Err(error) = request.respond(response) {
                tracing::debug!("the browser hung up: {error}");
            }
        }
        Ok(())
    }

    fn resource<'a>(&self, request: &'a Request) -> Option<&'a str> {
        if *request.method() != Method::Get {
            return None;
        }
        request.url().strip_prefix(&self.prefix)
    }
}

/// Perfetto opens with every group of rows closed, unless its address has commands to run. An address
/// with a route of its own is left alone.
pub fn ui_address(ui: &str, groups_to_open: &[String]) -> String {
    // More would be far below the first screen, and would only make the address long.
    const MOST_GROUPS: usize = 64;
    if ui.contains('#') {
        return ui.into();
    }
    // JavaScript takes this escaping too, as long as a pattern has no `u` flag.
    let names: Vec<String> =
        groups_to_open.iter().take(MOST_GROUPS).map(|name| regex::escape(name)).collect();
    let pattern = if names.is_empty() { ".".into() } else { format!("^({})", names.join("|")) };
    let commands =
        json!([{"id": "dev.perfetto.ExpandTracksByRegex", "args": [pattern]}]).to_string();
    let commands = utf8_percent_encode(&commands, NON_ALPHANUMERIC);
    format!("{}/#!/viewer?startupCommands={commands}", ui.trim_end_matches('/'))
}

fn with_type(response: ResponseBox, content_type: &str) -> ResponseBox {
    // The address is the secret, so the UI's server must not be told it.
    let headers = [
        ("Content-Type", content_type),
        ("Cache-Control", "no-store"),
        ("Referrer-Policy", "no-referrer"),
    ];
    headers
        .into_iter()
        .filter_map(|(name, value)| Header::from_bytes(name, value).ok())
        .fold(response, ResponseBox::with_header)
}
