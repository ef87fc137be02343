//! An operation's time against its length, as SVG.

use super::timings::{Contender, show_bytes, show_seconds};
use crate::rank::Case;
use anyhow::Result;
use plotters::prelude::*;

/// By contender. People who confuse red and green can tell these apart.
const COLOURS: [RGBColor; 3] =
    [RGBColor(0, 114, 178), RGBColor(110, 110, 110), RGBColor(230, 159, 0)];

/// `cases` are of one operation. `None` if it has no lengths, or no times.
pub fn svg(cases: &[Case], contenders: &[Contender]) -> Result<Option<String>> {
    // Lengths are given as exponents, so that the ticks fall on powers of two.
    let points = |contender: &Contender| -> Vec<_> {
        cases
            .iter()
            .filter_map(|&case| Some((case.bytes?.ilog2() as i32, contender.seconds(case)?)))
            .collect()
    };
    let all: Vec<_> = contenders.iter().flat_map(points).collect();
    let (lengths, times) = (all.iter().map(|point| point.0), all.iter().map(|point| point.1));
    let (Some(shortest), Some(longest)) = (lengths.clone().min(), lengths.max()) else {
        return Ok(None);
    };
    let (least, most) = (times.clone().fold(f64::MAX, f64::min), times.fold(0.0, f64::max));

    let mut text = String::new();
    {
        let area = SVGBackend::with_string(&mut text, (460, 320)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .caption(cases[0].name(), ("sans-serif", 20))
            .margin(12)
            .x_label_area_size(28)
            .y_label_area_size(58)
            .build_cartesian_2d(shortest - 1..longest + 1, (least / 2.0..most * 2.0).log_scale())?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .x_labels(6)
            .y_labels(6)
            .label_style(("sans-serif", 15))
            .x_label_formatter(&|&power| show_bytes(1 << power))
            .y_label_formatter(&|&seconds| {
                show_seconds(seconds).replace(".00 ", " ").replace(".0 ", " ")
            })
            .draw()?;
        for (contender, colour) in
            contenders.iter().zip(COLOURS).filter(|(contender, _)| !points(contender).is_empty())
        {
            chart
                .draw_series(
                    LineSeries::new(points(contender), colour.filled().stroke_width(2))
                        .point_size(3),
                )?
                .label(contender.name)
                .legend(move |(x, y)| {
                    PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2))
                });
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperLeft)
            .label_font(("sans-serif", 15))
            .background_style(WHITE)
            .draw()?;
    }
    Ok(Some(text))
}
