//! The charts, as SVG.

use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::Report;
use crate::text::number;

const INK: RGBColor = RGBColor(0x1c, 0x24, 0x30);
const FAINT: RGBColor = RGBColor(0x5d, 0x68, 0x77);
const RULE: RGBColor = RGBColor(0xdf, 0xe4, 0xea);
const RATE: RGBColor = RGBColor(0x1f, 0x66, 0xc1);
const DELAY: RGBColor = RGBColor(0xc2, 0x5a, 0x12);
const WIDE: (u32, u32) = (1000, 280);
const NARROW: (u32, u32) = (470, 280);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;

/// A throughput, and what the disk allowed.
pub(super) struct Bar {
    pub label: String,
    pub value: f64,
    pub limit: f64,
}

struct Axis<'a> {
    title: &'a str,
    end: f64,
    ticks: usize,
    label: fn(&f64) -> String,
}

impl<'a> Axis<'a> {
    /// From 0 to `end`, or to 1 if there is nothing to show.
    fn new(title: &'a str, end: f64) -> Self {
        let label = |value: &f64| {
            let text = number(*value);
            if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
        };
        Self { title, end: if end > 0.0 { end } else { 1.0 }, ticks: 8, label }
    }

    /// With room above the highest of `points`.
    fn above(title: &'a str, points: &[(f64, f64)]) -> Self {
        Self::new(title, points.iter().map(|(_, y)| *y).fold(0.0, f64::max) * 1.1)
    }
}

fn font(size: u32, colour: &RGBColor) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(colour)
}

fn svg(size: (u32, u32), draw: impl FnOnce(&Area<'_>) -> Drawn) -> String {
    let mut text = String::new();
    let area = SVGBackend::with_string(&mut text, size).into_drawing_area();
    area.fill(&WHITE).and_then(|()| draw(&area)).and_then(|()| area.present()).expect("a string takes any drawing");
    drop(area);
    text
}

fn frame<'a, 'b>(area: &'a Area<'b>, x: &Axis, y: &Axis, left: u32) -> Drawn<Chart<'a, 'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.margin_top(10).margin_right(28).x_label_area_size(46).y_label_area_size(left);
    let mut chart = builder.build_cartesian_2d(0.0..x.end, 0.0..y.end)?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).bold_line_style(RULE).axis_style(RULE).label_style(font(15, &FAINT));
    mesh.x_labels(x.ticks).x_label_formatter(&x.label).x_desc(x.title);
    mesh.y_labels(y.ticks).y_label_formatter(&y.label).y_desc(y.title).draw()?;
    Ok(chart)
}

/// A line over the time of a run, with its warm-up shaded.
fn over_time(report: &Report, size: (u32, u32), unit: &str, points: Vec<(f64, f64)>, mean: Option<f64>) -> String {
    let (x, y) = (Axis::new("seconds", report.warm_up_seconds + report.seconds), Axis::above(unit, &points));
    let colour = if mean.is_some() { RATE } else { DELAY };
    svg(size, |area| {
        let mut chart = frame(area, &x, &y, 72)?;
        chart.draw_series([Rectangle::new([(0.0, 0.0), (report.warm_up_seconds, y.end)], FAINT.mix(0.1).filled())])?;
        let mean = mean.into_iter().flat_map(|mean| [(report.warm_up_seconds, mean), (x.end, mean)]);
        chart.draw_series(DashedLineSeries::new(mean.collect::<Vec<_>>(), 6, 5, FAINT.stroke_width(1)))?;
        chart.draw_series(LineSeries::new(points, colour.stroke_width(2))).map(drop)
    })
}

pub(super) fn throughput(report: &Report) -> String {
    // Tiny records would make a line of nearly no bytes.
    let (unit, mean, by_bytes) = match report.mib_per_s >= 1.0 {
        true => ("MiB/s", report.mib_per_s, true),
        false => ("records/s", report.records_per_s, false),
    };
    let points = report.timeline.iter().map(|it| (it.seconds, if by_bytes { it.mib_per_s } else { it.records_per_s }));
    over_time(report, WIDE, unit, points.collect(), Some(mean))
}

pub(super) fn slowest(report: &Report) -> String {
    let timed = report.timeline.iter().filter(|sample| sample.max_latency_us > 0);
    over_time(report, NARROW, "ms", timed.map(|it| (it.seconds, it.max_latency_us as f64 / 1000.0)).collect(), None)
}

/// Each step to the right is one more nine.
pub(super) fn percentiles(report: &Report) -> String {
    let nines = |percentile: f64| -(1.0 - percentile / 100.0).log10();
    let points: Vec<_> =
        report.percentiles.iter().map(|it| (nines(it.percentile), it.latency_us as f64 / 1000.0)).collect();
    let end = points.last().map_or(0.0, |(nines, _)| (nines - 1e-6).ceil()).max(2.0);
    let label =
        |nines: &f64| format!("{:.*}%", (*nines as usize).saturating_sub(2), 100.0 - 100.0 * 0.1_f64.powf(*nines));
    let (x, y) = (Axis { title: "percentile", end, ticks: end as usize + 1, label }, Axis::above("ms", &points));
    svg(NARROW, |area| {
        let line = LineSeries::new(points, DELAY.filled().stroke_width(2)).point_size(3);
        frame(area, &x, &y, 72)?.draw_series(line).map(drop)
    })
}

pub(super) fn against_disk(bars: &[Bar]) -> String {
    const ROW: u32 = 26;
    let x = Axis::new("MiB/s", bars.iter().map(|bar| bar.value.max(bar.limit)).fold(0.0, f64::max) * 1.18);
    let y = Axis { ticks: 0, ..Axis::new("", bars.len() as f64) };
    svg((WIDE.0, 112 + ROW * bars.len().max(1) as u32), |area| {
        let (head, body) = area.split_vertically(56);
        let about = match bars {
            [] => "None of these workloads measures it.",
            _ => "Grey is the disk's durable write rate, divided by the nodes that share it.",
        };
        head.draw_text("Acknowledged throughput against the disk's limit", &font(21, &INK), (8, 8))?;
        head.draw_text(about, &font(16, &FAINT), (8, 34))?;
        let mut chart = frame(&body, &x, &y, 340)?;
        for (Bar { label, value, limit }, row) in bars.iter().rev().zip(0..) {
            let middle = f64::from(row) + 0.5;
            let bar = |end: f64, half: f64, colour: RGBColor| {
                Rectangle::new([(0.0, middle - half), (end, middle + half)], colour.filled())
            };
            chart.draw_series([bar(*limit, 0.38, RULE), bar(*value, 0.22, RATE)])?;
            let share = format!("{} ({:.0}%)", number(*value), value / limit * 100.0);
            for (text, at, shift, side) in [(label, 0.0, -10, HPos::Right), (&share, value.max(*limit), 8, HPos::Left)]
            {
                let (left, top) = chart.backend_coord(&(at, middle));
                area.draw_text(text, &font(15, &INK).pos(Pos::new(side, VPos::Center)), (left + shift, top))?;
            }
        }
        Ok(())
    })
}
