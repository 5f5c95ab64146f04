//! Lag and drift over time, as SVG.

use std::collections::VecDeque;

use maud::{Markup, html};

use super::number;
use crate::report::board::Point;
use crate::report::time;

const LEFT: f64 = 80.0;
const RIGHT: f64 = 1090.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 170.0;

type Read = fn(&Point) -> Option<i64>;

const LINES: [(&str, &str, Read); 3] = [
    ("zookeeper", "Lag in ZooKeeper", |point| point.zookeeper_lag),
    ("kafka", "Lag in Kafka", |point| point.kafka_lag),
    ("drift", "Drift between them", |point| point.drift),
];

pub(super) fn plot(points: &VecDeque<Point>) -> Markup {
    let (Some(first), Some(last)) = (points.front(), points.back()) else { return html! {} };
    let largest =
        points.iter().flat_map(|point| LINES.map(|(.., read)| read(point))).flatten().max().unwrap_or(0);
    let top = round_up(largest);
    let x = |point: &Point| {
        LEFT + (RIGHT - LEFT) * (point.time.0 - first.time.0) as f64
            / (last.time.0 - first.time.0).max(1) as f64
    };
    let y = |value: i64| BOTTOM - (BOTTOM - TOP) * value as f64 / top as f64;
    // A reading that lacks the value leaves a gap. Each stretch starts with a dot, so that one point shows.
    let path = |read: Read| {
        let mut is_drawing = false;
        let steps = points.iter().filter_map(|point| {
            let at = read(point).map(|value| format!("{:.1} {:.1}", x(point), y(value)));
            let continues = std::mem::replace(&mut is_drawing, at.is_some());
            at.map(|at| if continues { format!("L{at}") } else { format!("M{at}h0") })
        });
        steps.collect::<String>()
    };
    html! {
        figure {
            figcaption { "Records" @for (class, name, _) in LINES { span class={ "key " (class) } { (name) } } }
            svg viewBox="0 0 1100 195" role="img" aria-label="Lag and drift over time" {
                @for value in [0, top / 2, top] {
                    line x1=(LEFT) x2=(RIGHT) y1=(y(value)) y2=(y(value)) {}
                    text x=(LEFT - 8.0) y=(y(value) + 4.0) text-anchor="end" { (number(Some(value))) }
                }
                text x=(LEFT) y="190" { (time(first.time)) }
                text x=(RIGHT) y="190" text-anchor="end" { (time(last.time)) }
                @for (class, _, read) in LINES { path class=(class) d=(path(read)) {} }
            }
        }
    }
}

/// To a number whose half is as plain to read.
fn round_up(value: i64) -> i64 {
    let unit = 10i64.pow(value.max(10).ilog10());
    [1, 2, 4, 6, 8, 10]
        .map(|steps| unit.saturating_mul(steps))
        .into_iter()
        .find(|top| *top >= value)
        .unwrap_or(value)
}
