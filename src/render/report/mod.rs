//! The report: one HTML page with no script and nothing to fetch.

mod chart;
mod collective_charts;
mod figures;
mod findings;
mod sections;
mod step_charts;
mod transfer_charts;
mod tree;

use std::collections::BTreeSet;

use indexmap::IndexMap;
use minijinja::Environment;
use minijinja::value::Serde;
use serde::Serialize;

use super::notices::{Notice, about_missing};
use super::text::{counted, printable, shorten};
use crate::analysis::report::Report;
use crate::analysis::steps::SourceSteps;
use crate::error::{Error, Result};
use crate::model::{Interval, Nanos, Summary};

/// Names are cut to this, so that a few huge ones cannot swell the page.
const NAME_WIDTH: usize = 200;
const LISTED_NOTICES: usize = 100;

#[derive(Serialize)]
struct Page {
    title: String,
    subtitle: String,
    findings: Vec<String>,
    sections: Vec<sections::Section>,
    notices: Vec<Notice>,
    unlisted_notices: usize,
    version: &'static str,
}

fn name(text: &str) -> String {
    shorten(&printable(text), NAME_WIDTH)
}

/// Sums times by name.
fn largest_first<'a>(times: impl Iterator<Item = (&'a str, Nanos)>) -> IndexMap<&'a str, Nanos> {
    let mut totals: IndexMap<&str, Nanos> = IndexMap::new();
    times.for_each(|(key, time)| *totals.entry(key).or_default() += time);
    totals.sort_by_key(|_, time| -*time);
    totals
}

fn category_times<'a>(sources: &[&'a SourceSteps]) -> IndexMap<&'a str, Nanos> {
    largest_first(
        sources
            .iter()
            .flat_map(|source| &source.categories)
            .map(|(category, total)| (category.as_str(), total.time_us)),
    )
}

pub fn page(report: &Report, sources: &[Summary], mut notices: Vec<Notice>) -> Result<String> {
    let findings = findings::all(report, sources);
    if report.bandwidth.is_empty() {
        let missing =
            about_missing(report.steps.iter().map(|source| (&source.path, &source.missing)));
        notices.extend(missing.into_iter().map(|notice| Notice { is_warning: false, ..notice }));
    }
    notices.sort_by_key(|notice| !notice.is_warning);
    let unlisted_notices = notices.drain(notices.len().min(LISTED_NOTICES)..).count();
    notices.iter_mut().for_each(|notice| notice.text = shorten(&printable(&notice.text), 1000));

    let length = sources
        .iter()
        .map(|summary| summary.extent)
        .reduce(Interval::hull)
        .unwrap_or_default()
        .length();
    let slices = sources.iter().map(|summary| summary.slices).sum();
    let hosts: BTreeSet<_> =
        sources.iter().filter_map(|summary| summary.source.host.as_ref()).collect();
    let on_hosts = if hosts.len() > 1 {
        format!(" on {}", counted(hosts.len(), "host"))
    } else {
        String::new()
    };
    let page = Page {
        title: name(&title(sources)),
        subtitle: format!(
            "{}{on_hosts}, {}, {length}",
            counted(sources.len(), "source"),
            counted(slices, "event")
        ),
        findings,
        sections: sections::all(report)?,
        notices,
        unlisted_notices,
        version: env!("CARGO_PKG_VERSION"),
    };
    // The template's name switches on HTML escaping.
    Environment::new()
        .render_named_str("page.html", include_str!("page.html"), Serde(&page))
        .map_err(|error| Error::new(error.to_string()))
}

/// The last part of the path that all sources share.
fn title(sources: &[Summary]) -> String {
    let shared = sources[0]
        .source
        .path
        .ancestors()
        .find(|path| sources.iter().all(|summary| summary.source.path.starts_with(path)));
    shared
        .and_then(|path| path.file_name())
        .map_or("Traces".into(), |name| name.to_string_lossy().into())
}
