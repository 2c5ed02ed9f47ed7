//! The report's sections, in order.

use serde::Serialize;

use super::chart::{Chart, Figure};
use super::collective_charts::{caused_waits, rates, waits};
use super::path_chart::critical_path;
use super::step_charts::{breakdown, categories, pipeline, step_times, top_kernels};
use super::table::HtmlTable;
use super::transfer_charts::{span_rates, throughput};
use super::{name, tree};
use crate::analysis::report::Report;
use crate::analysis::steps::SourceSteps;
use crate::error::Result;

#[derive(Default, Serialize)]
pub struct Section {
    pub title: String,
    pub figures: Vec<Figure>,
    pub tables: Vec<HtmlTable>,
    pub trees: Vec<tree::Tree>,
}

pub fn all(report: &Report) -> Result<Vec<Section>> {
    let section = |title: &str, charts: Vec<Option<Chart>>| -> Result<Section> {
        let figures = charts.into_iter().flatten().map(Chart::draw).collect::<Result<_>>()?;
        Ok(Section { title: title.into(), figures, ..Section::default() })
    };
    let (stages, on_gpu): (Vec<&SourceSteps>, Vec<&SourceSteps>) = report
        .steps
        .iter()
        .filter(|source| !source.categories.is_empty())
        .partition(|source| source.is_pipeline);
    let mut sections = vec![
        section("Why", vec![critical_path(&report.why)])?,
        section("Steps", vec![step_times(&report.steps)])?,
        Section {
            tables: top_kernels(&on_gpu).iter().map(HtmlTable::new).collect(),
            ..section(
                "GPU time",
                vec![breakdown(&on_gpu), categories("Summed GPU time by category", &on_gpu)],
            )?
        },
        Section { trees: tree::all(&report.layers), ..section("Layers", Vec::new())? },
        section(
            "Collectives",
            vec![
                waits(&report.collectives),
                caused_waits(&report.collectives),
                rates(&report.collectives),
            ],
        )?,
        section(
            "Pipeline",
            vec![
                report.pipeline.as_ref().map(|(number, stages)| pipeline(*number, stages)),
                categories("Summed time by job type", &stages),
            ],
        )?,
    ];
    for result in &report.bandwidth {
        let title = format!("NPKit: {}", name(result.event.as_deref().unwrap_or_default()));
        sections.push(section(&title, vec![Some(span_rates(result)), throughput(result)])?);
    }
    sections.retain(|section| !section.figures.is_empty() || !section.trees.is_empty());
    Ok(sections)
}
