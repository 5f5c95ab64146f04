//! The results: a table of medians and ratios, and a plot of the ratios.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use ottla_tests::{Kafka, Program};

pub const SAMPLES: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Column {
    Ottla,
    /// Kafka 3.9, or what the row names in its place.
    Rival,
    Kafka4,
    Floor,
}

impl From<Program> for Column {
    fn from(program: Program) -> Self {
        match program {
            Program::Ottla => Self::Ottla,
            Program::Kafka(Kafka::V4) => Self::Kafka4,
            Program::Kafka(_) => Self::Rival,
        }
    }
}

pub struct Row {
    work: String,
    unit: &'static str,
    /// How many times better than its rival Ottla should be.
    target: Option<f64>,
    /// How many times the floor it may take.
    floor_target: Option<f64>,
    samples: BTreeMap<Column, Vec<f64>>,
}

impl Row {
    pub fn add(&mut self, column: impl Into<Column>, sample: f64) -> &mut Self {
        self.samples.entry(column.into()).or_default().push(sample);
        self
    }

    pub fn aim(&mut self, target: Option<f64>, floor_target: Option<f64>) -> &mut Self {
        (self.target, self.floor_target) = (target, floor_target);
        self
    }

    fn median(&self, column: Column) -> Option<f64> {
        self.samples.get(&column).map(|all| median(all))
    }

    /// How many times better Ottla is.
    fn gain(&self, over: Column) -> Option<f64> {
        let ratio = self.median(Column::Ottla)? / self.median(over)?;
        Some(if self.unit.ends_with("/s") { ratio } else { 1.0 / ratio })
    }

    fn cell(&self, column: Column) -> String {
        let Some((all, median)) = self.samples.get(&column).zip(self.median(column)) else {
            return String::new();
        };
        let spread = all.iter().map(|sample| (sample / median - 1.0).abs() * 100.0).fold(0.0, f64::max);
        if all.len() == 1 { figure(median) } else { format!("{} ±{spread:.0}%", figure(median)) }
    }

    fn line(&self) -> String {
        let ratio =
            |value: Option<f64>, target: Option<f64>, is_met: fn(&f64, &f64) -> bool| match (value, target) {
                (Some(value), Some(target)) if is_met(&value, &target) => {
                    format!("{}× ({target}×)", figure(value))
                }
                (Some(value), Some(target)) => format!("**{}× ({target}×)**", figure(value)),
                (value, _) => value.map(|value| format!("{}×", figure(value))).unwrap_or_default(),
            };
        let [ottla, rival, kafka4, floor] =
            [Column::Ottla, Column::Rival, Column::Kafka4, Column::Floor].map(|it| self.cell(it));
        let gain = ratio(self.gain(Column::Rival), self.target, f64::ge);
        let over_floor = ratio(self.gain(Column::Floor).map(f64::recip), self.floor_target, f64::le);
        format!(
            "| {} | {} | {ottla} | {rival} | {kafka4} | {floor} | {gain} | {over_floor} |\n",
            self.work, self.unit
        )
    }
}

pub fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// About three digits.
pub fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0, 0.1].iter().take_while(|bound| value.abs() < **bound).count();
    format!("{value:.decimals$}")
}

#[derive(Default)]
pub struct Report {
    rows: Vec<Row>,
    growth: Vec<String>,
    gateway: Vec<String>,
    printed: (usize, usize),
}

impl Report {
    pub fn row(&mut self, work: &str, unit: &'static str) -> &mut Row {
        let known = self.rows.iter().position(|row| row.work == work && row.unit == unit);
        let index = known.unwrap_or(self.rows.len());
        if known.is_none() {
            self.rows.push(Row {
                work: work.into(),
                unit,
                target: None,
                floor_target: None,
                samples: BTreeMap::new(),
            });
        }
        &mut self.rows[index]
    }

    /// Ottla at one size, and at ten times that.
    pub fn growth(&mut self, work: &str, unit: &str, [small, large]: [f64; 2]) {
        let factor = if small > 0.0 { format!("{}×", figure(large / small)) } else { String::new() };
        self.growth.push(format!("| {work} | {unit} | {} | {} | {factor} |\n", figure(small), figure(large)));
    }

    /// A line of the gateway's table.
    pub fn gateway_row(&mut self, line: String) {
        print!("{line}");
        self.gateway.push(line);
    }

    /// Prints what is new, and writes all of it.
    pub fn save(&mut self) {
        let lines: Vec<String> = self.rows.iter().map(Row::line).collect();
        print!("{}{}", lines[self.printed.0..].concat(), self.growth[self.printed.1..].concat());
        self.printed = (lines.len(), self.growth.len());
        let table = format!(
            "| Work | Unit | Ottla | Kafka 3.9 | Kafka 4.4 | Floor | Better than 3.9 (target) | Of the floor (target) |\n\
             |---|---|--:|--:|--:|--:|--:|--:|\n{}\n| Growth | Unit | Small | Ten times | Factor |\n|---|---|--:|--:|--:|\n{}",
            lines.concat(),
            self.growth.concat()
        );
        let header =
            "| Work | Unit | Gateway | Beside | Its figure | Result (target) |\n|---|---|--:|---|--:|--:|";
        let table = format!("{table}\n{header}\n{}", self.gateway.concat());
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("bench");
        std::fs::create_dir_all(&folder).expect("a folder for the report");
        std::fs::write(folder.join("performance.md"), table).expect("the table");
        std::fs::write(folder.join("performance.svg"), self.plot()).expect("the plot");
    }

    /// A bar for each ratio that has a target, on a scale of logarithms, with a tick at the target.
    fn plot(&self) -> String {
        let bars: Vec<_> =
            self.rows.iter().filter_map(|row| Some((row, row.gain(Column::Rival)?, row.target?))).collect();
        let (x, bottom) =
            (|ratio: f64| 470.0 + 155.0 * ratio.clamp(0.5, 400.0).log10(), 50 + 22 * bars.len());
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 920 {}' font-family='sans-serif' font-size='12'>\n\
             <rect width='100%' height='100%' fill='white'/>\n<text x='460' y='22' text-anchor='middle' font-size='14'>\
             How many times better Ottla is than Kafka 3.9. A tick marks the target.</text>\n",
            bottom + 26
        );
        for ratio in [1.0, 3.0, 10.0, 30.0, 100.0, 300.0] {
            let (at, below) = (x(ratio), bottom + 14);
            _ = writeln!(
                svg,
                "<path d='M{at:.0} 38V{bottom}' stroke='#ddd'/><text x='{at:.0}' y='{below}' text-anchor='middle'>{ratio}×</text>"
            );
        }
        for (index, (row, gain, target)) in bars.into_iter().enumerate() {
            let (y, colour) = (54 + 22 * index, if gain >= target { "#0f7b55" } else { "#c77700" });
            _ = writeln!(
                svg,
                "<text x='415' y='{}' text-anchor='end'>{}, {}</text><path d='M{:.0} {y}H{:.0}' stroke='{colour}' stroke-width='14'/>\
                 <path d='M{:.0} {}v20' stroke='black' stroke-width='2'/><text x='{:.0}' y='{}'>{}×</text>",
                y + 4,
                row.work.replace('`', ""),
                row.unit,
                x(1.0),
                x(gain),
                x(target),
                y - 10,
                x(gain.max(target)) + 6.0,
                y + 4,
                figure(gain)
            );
        }
        svg + "</svg>\n"
    }
}
