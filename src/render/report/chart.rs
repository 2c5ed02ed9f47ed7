//! Draws a chart as SVG, with the places where a pointer shows a value.

use plotters::prelude::*;
use serde::Serialize;

use crate::error::{Error, Result};

const WIDTH: u32 = 900;
/// The page's style sheet swaps this colour for that of its theme.
const GRID: RGBColor = RGBColor(1, 1, 1);
const FONT: (&str, u32) = ("sans-serif", 16);
const CHARACTER_WIDTH: u32 = 7;

pub type Colour = RGBColor;

/// These read on a light and on a dark page. The last is for a rest or for idleness.
pub const PALETTE: [Colour; 9] = [
    RGBColor(0x3d, 0x7f, 0xd0),
    RGBColor(0xe8, 0x7b, 0x2f),
    RGBColor(0x2f, 0xa3, 0x84),
    RGBColor(0xc9, 0x5f, 0x9e),
    RGBColor(0xd9, 0xb1, 0x2b),
    RGBColor(0x80, 0x6b, 0xd1),
    RGBColor(0x62, 0xbf, 0xe0),
    RGBColor(0x9c, 0x6b, 0x4b),
    RGBColor(0xa5, 0xac, 0xb5),
];

/// From dark violet at 0 to yellow at 1.
pub fn heat(level: f64) -> Colour {
    const STOPS: [[f64; 3]; 4] =
        [[74.0, 44.0, 130.0], [45.0, 113.0, 152.0], [53.0, 183.0, 121.0], [246.0, 226.0, 50.0]];
    let place = level.clamp(0.0, 1.0) * 3.0;
    let stop = (place as usize).min(2);
    let [red, green, blue] = [0, 1, 2].map(|part| {
        (STOPS[stop][part] + (STOPS[stop + 1][part] - STOPS[stop][part]) * (place - stop as f64))
            as u8
    });
    RGBColor(red, green, blue)
}

pub struct Axis {
    pub title: String,
    pub from: f64,
    pub to: f64,
    pub ticks: Ticks,
}

pub enum Ticks {
    Numbers,
    /// The label of each whole distance from 0.
    Labels(Vec<String>),
}

impl Axis {
    /// From 0 to a little past `largest`.
    pub fn amount(title: &str, largest: f64) -> Self {
        Self {
            title: title.into(),
            from: 0.0,
            to: if largest > 0.0 { largest * 1.08 } else { 1.0 },
            ticks: Ticks::Numbers,
        }
    }

    /// Item `n` is at `n`.
    pub fn columns(title: &str, labels: Vec<String>) -> Self {
        Self {
            title: title.into(),
            from: -0.5,
            to: labels.len() as f64 - 0.5,
            ticks: Ticks::Labels(labels),
        }
    }

    /// Item `n` is at `-n`, so that the first is at the top.
    pub fn rows(labels: Vec<String>) -> Self {
        Self {
            title: String::new(),
            from: 0.5 - labels.len() as f64,
            to: 0.5,
            ticks: Ticks::Labels(labels),
        }
    }

    fn label(&self, value: f64) -> String {
        match &self.ticks {
            Ticks::Numbers => {
                format!("{value:.6}").trim_end_matches('0').trim_end_matches('.').into()
            }
            Ticks::Labels(labels) if (value - value.round()).abs() < 1e-6 => {
                labels.get(value.abs().round() as usize).cloned().unwrap_or_default()
            }
            Ticks::Labels(_) => String::new(),
        }
    }

    /// The width of the widest label, in pixels.
    fn label_width(&self) -> u32 {
        let characters = match &self.ticks {
            Ticks::Numbers => 6,
            Ticks::Labels(labels) => {
                labels.iter().map(|label| label.chars().count() as u32).max().unwrap_or(0)
            }
        };
        characters * CHARACTER_WIDTH + 12
    }
}

pub enum Mark {
    /// Two opposite corners.
    Block([(f64, f64); 2], Colour, String),
    Dot((f64, f64), Colour, String),
    Line(Vec<(f64, f64)>, Colour),
    /// Only a place to hover over.
    Area([(f64, f64); 2], String),
}

pub struct Chart {
    pub title: String,
    pub note: String,
    pub x: Axis,
    pub y: Axis,
    /// Of the plot itself, in pixels.
    pub height: u32,
    pub marks: Vec<Mark>,
    pub legend: Vec<(String, Colour)>,
}

#[derive(Serialize)]
pub struct Figure {
    title: String,
    note: String,
    svg: String,
    view_box: String,
    /// x, y, width, height and the text shown.
    hovers: Vec<(i32, i32, i32, i32, String)>,
    legend: Vec<(String, String)>,
}

impl Chart {
    pub fn draw(self) -> Result<Figure> {
        const BOTTOM: u32 = 46;
        const MARGIN: u32 = 10;
        let height = self.height + BOTTOM + MARGIN;
        let (mut svg, mut hovers) = (String::new(), Vec::new());
        let mut draw = || {
            let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
            let mut plot = ChartBuilder::on(&area)
                .margin_top(MARGIN)
                .margin_right(30)
                .x_label_area_size(BOTTOM)
                .y_label_area_size(
                    self.y.label_width() + if self.y.title.is_empty() { 0 } else { 20 },
                )
                .build_cartesian_2d(self.x.from..self.x.to, self.y.from..self.y.to)?;
            let (x_label, y_label) =
                (|value: &f64| self.x.label(*value), |value: &f64| self.y.label(*value));
            let mut mesh = plot.configure_mesh();
            mesh.max_light_lines(0)
                .bold_line_style(GRID)
                .axis_style(GRID)
                .set_all_tick_mark_size(4)
                .label_style(FONT)
                .axis_desc_style(FONT);
            mesh.x_desc(&self.x.title)
                .y_desc(&self.y.title)
                .x_label_formatter(&x_label)
                .y_label_formatter(&y_label);
            mesh.x_labels((WIDTH / (self.x.label_width() + 24)) as usize);
            match self.y.ticks {
                Ticks::Numbers => mesh.y_labels(7),
                Ticks::Labels(_) => mesh.y_labels(self.height as usize / 16 + 1).disable_y_mesh(),
            };
            if matches!(self.x.ticks, Ticks::Labels(_)) {
                mesh.disable_x_mesh();
            }
            mesh.draw()?;

            let surface = plot.plotting_area();
            let mut hover = |[a, b]: [(f64, f64); 2], reach: i32, text: &String| {
                let (a, b) = (plot.backend_coord(&a), plot.backend_coord(&b));
                let size = |a: i32, b: i32| (a - b).abs().max(1) + 2 * reach;
                hovers.push((
                    a.0.min(b.0) - reach,
                    a.1.min(b.1) - reach,
                    size(a.0, b.0),
                    size(a.1, b.1),
                    text.clone(),
                ));
            };
            for mark in &self.marks {
                match mark {
                    Mark::Block(corners, colour, text) => {
                        surface.draw(&Rectangle::new(*corners, colour.filled()))?;
                        hover(*corners, 0, text);
                    }
                    Mark::Dot(at, colour, text) => {
                        surface.draw(&Circle::new(*at, 4, colour.filled()))?;
                        hover([*at, *at], 6, text);
                    }
                    Mark::Line(points, colour) => {
                        surface.draw(&PathElement::new(points.clone(), colour.stroke_width(2)))?
                    }
                    Mark::Area(corners, text) => hover(*corners, 0, text),
                }
            }
            area.present()
        };
        draw().map_err(|error| {
            Error::new(format!("cannot draw the chart \"{}\": {error}", self.title))
        })?;
        let entry =
            |(name, RGBColor(red, green, blue))| (name, format!("#{red:02x}{green:02x}{blue:02x}"));
        let legend = self.legend.into_iter().map(entry).collect();
        Ok(Figure {
            title: self.title,
            note: self.note,
            svg,
            view_box: format!("0 0 {WIDTH} {height}"),
            hovers,
            legend,
        })
    }
}
