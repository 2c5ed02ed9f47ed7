//! Draws a chart as SVG: once for a wide page, with the places where a pointer shows a value, and
//! once for a phone, where the wide one's text would be too small to read.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use serde::Serialize;

use super::axis::{Axis, Ticks};
use super::colours::{self, Colour};
use super::table::HtmlTable;
use crate::analysis::table::Table;
use crate::error::{Error, Result};

/// The page's style sheet swaps this colour for that of its theme.
const GRID: RGBColor = RGBColor(1, 1, 1);
const FONT: (&str, u32) = ("sans-serif", 16);
/// A generous mean, since the reader's font is not known.
const CHARACTER_WIDTH: f64 = 7.7;
const TOP_MARGIN: u32 = 10;

#[derive(Clone, Copy)]
struct Paper {
    width: u32,
    /// The most characters of an axis's label.
    label_room: usize,
}

const WIDE: Paper = Paper { width: 900, label_room: 40 };
const NARROW: Paper = Paper { width: 360, label_room: 23 };

pub struct Block {
    /// Two opposite ones.
    pub corners: [(f64, f64); 2],
    pub colour: Colour,
    /// What a pointer shows.
    pub text: String,
}

pub struct Chart {
    pub title: String,
    /// Sentences on how to read it, and on what it leaves out.
    pub notes: Vec<String>,
    pub x: Axis,
    pub y: Axis,
    /// Of the plot itself, in pixels.
    pub height: u32,
    pub blocks: Vec<Block>,
    /// Each text starts just right of its point.
    pub labels: Vec<((f64, f64), String)>,
    pub legend: Vec<(String, Colour)>,
    /// The figures, for a reader without a pointer, unless the labels have them all.
    pub values: Option<Table>,
}

#[derive(Serialize)]
pub struct Figure {
    title: String,
    note: String,
    wide: Drawing,
    narrow: Drawing,
    legend: Vec<(String, String)>,
    values: Option<HtmlTable>,
}

#[derive(Serialize)]
struct Drawing {
    svg: String,
    view_box: String,
    hovers: Vec<Hover>,
}

#[derive(Serialize)]
struct Hover {
    x: i32,
    y: i32,
    width: i32,
    height: i32,
    text: String,
}

type Failure = DrawingAreaErrorKind<std::io::Error>;

impl Chart {
    pub fn draw(self) -> Result<Figure> {
        let on = |paper| {
            self.draw_on(paper).map_err(|error| {
                Error::new(format!("cannot draw the chart \"{}\": {error}", self.title))
            })
        };
        let wide = on(WIDE)?;
        let narrow = Drawing { hovers: Vec::new(), ..on(NARROW)? };
        let legend = self.legend.into_iter().map(|(name, colour)| (name, colours::css(colour)));
        Ok(Figure {
            title: self.title,
            note: self.notes.join(" "),
            wide,
            narrow,
            legend: legend.collect(),
            values: self.values.as_ref().map(HtmlTable::new),
        })
    }

    fn draw_on(&self, paper: Paper) -> Result<Drawing, Failure> {
        let bottom = if self.x.title.is_empty() { 26 } else { 46 };
        let height = TOP_MARGIN + self.height + bottom;
        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, (paper.width, height)).into_drawing_area();
        let hovers = self.plot(&area, paper, bottom)?;
        area.present()?;
        drop(area);
        Ok(Drawing { svg, view_box: format!("0 0 {} {height}", paper.width), hovers })
    }

    fn plot(
        &self,
        area: &DrawingArea<SVGBackend, plotters::coord::Shift>,
        paper: Paper,
        bottom: u32,
    ) -> Result<Vec<Hover>, Failure> {
        let pixels = |characters: usize| (characters as f64 * CHARACTER_WIDTH) as u32 + 12;
        let left = pixels(self.y.longest_label(paper.label_room) + 1);
        let longest_label = self.labels.iter().map(|(_, text)| text.chars().count()).max();
        let right = pixels(longest_label.unwrap_or(2));
        let mut plot = ChartBuilder::on(area)
            .margin_top(TOP_MARGIN)
            .margin_right(right)
            .x_label_area_size(bottom)
            .y_label_area_size(left)
            .build_cartesian_2d(self.x.from..self.x.to, self.y.from..self.y.to)?;

        let x_label = |value: &f64| self.x.label(*value, paper.label_room);
        let y_label = |value: &f64| self.y.label(*value, paper.label_room);
        let x_label_width = pixels(self.x.longest_label(paper.label_room)) + 8;
        let x_labels = paper.width.saturating_sub(left + right) / x_label_width + 1;
        let mut mesh = plot.configure_mesh();
        mesh.max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(GRID)
            .set_all_tick_mark_size(4)
            .label_style(FONT)
            .axis_desc_style(FONT)
            .x_desc(&self.x.title)
            .x_labels(x_labels.max(2) as usize)
            .x_label_formatter(&x_label)
            .y_label_formatter(&y_label);
        match self.y.ticks {
            Ticks::Amounts(_) => mesh.y_labels(7),
            Ticks::Labels(_) => mesh.y_labels(self.height as usize / 16 + 1).disable_y_mesh(),
        };
        if matches!(self.x.ticks, Ticks::Labels(_)) {
            mesh.disable_x_mesh();
        }
        mesh.draw()?;

        let mut hovers = Vec::new();
        for block in &self.blocks {
            plot.plotting_area().draw(&Rectangle::new(block.corners, block.colour.filled()))?;
            let [a, b] = block.corners.map(|corner| plot.backend_coord(&corner));
            hovers.push(Hover {
                x: a.0.min(b.0),
                y: a.1.min(b.1),
                width: (a.0 - b.0).abs().max(1),
                height: (a.1 - b.1).abs().max(1),
                text: block.text.clone(),
            });
        }
        let style = TextStyle::from(FONT).pos(Pos::new(HPos::Left, VPos::Center));
        for (point, text) in &self.labels {
            let (x, y) = plot.backend_coord(point);
            area.draw_text(text, &style, (x + 5, y))?;
        }
        Ok(hovers)
    }
}
