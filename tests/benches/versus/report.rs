//! One run's samples, and the medians that are kept of them.

use ottla_tests::{Kafka, Program};
use serde::{Deserialize, Serialize};

pub const SAMPLES: usize = 5;

pub const KAFKA: Column = Column::Rival("Kafka 3.9");
pub const FLOOR: Column = Column::Floor("Floor");
/// Ottla itself, on a tenth of the work.
pub const TENTH: Column = Column::Floor("A tenth");

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Column {
    Ottla,
    /// Ottla should be at least so many times better.
    Rival(&'static str),
    /// Ottla should cost at most so many times as much.
    Floor(&'static str),
}

impl From<Program> for Column {
    fn from(program: Program) -> Self {
        match program {
            Program::Ottla => Self::Ottla,
            Program::Released => Self::Rival("The last release"),
            Program::Kafka(Kafka::V4) => Self::Rival("Kafka 4.4"),
            Program::Kafka(_) => KAFKA,
        }
    }
}

/// One comparison, as one run found it.
#[derive(Serialize, Deserialize)]
pub struct Line {
    pub part: String,
    pub work: String,
    pub unit: String,
    /// Empty for a figure that stands alone. Its target is then the most that it should be.
    pub beside: String,
    pub is_rival: bool,
    pub ours: f64,
    pub theirs: f64,
    pub target: Option<f64>,
}

impl Line {
    /// What the target is about.
    pub fn result(&self) -> f64 {
        match self.unit.ends_with("/s") == self.is_rival {
            _ if self.beside.is_empty() => self.ours,
            true => self.ours / self.theirs,
            false => self.theirs / self.ours,
        }
    }

    pub fn meets(&self, result: f64) -> bool {
        self.target.is_none_or(|target| if self.is_rival { result >= target } else { result <= target })
    }
}

#[derive(Default)]
pub struct Row {
    name: [String; 3],
    samples: Vec<(Column, f64)>,
    targets: Vec<(Column, f64)>,
}

impl Row {
    pub fn add(&mut self, column: impl Into<Column>, sample: f64) -> &mut Self {
        self.samples.push((column.into(), sample));
        self
    }

    /// For [`Column::Ottla`], the most that its own figure should be.
    pub fn aim(&mut self, column: Column, target: f64) -> &mut Self {
        self.targets.push((column, target));
        self
    }

    fn lines(&self) -> Vec<Line> {
        let median =
            |column| median(&Vec::from_iter(self.samples.iter().filter(|it| it.0 == column).map(|it| it.1)));
        let target = |column| self.targets.iter().find(|it| it.0 == column).map(|it| it.1);
        let mut columns = Vec::new();
        for (column, _) in self.samples.iter().filter(|it| it.0 != Column::Ottla) {
            columns.extend(Some(*column).filter(|it| !columns.contains(it)));
        }
        if columns.is_empty() || target(Column::Ottla).is_some() {
            columns.push(Column::Ottla);
        }
        let line = |column| {
            let [part, work, unit] = self.name.clone();
            let (beside, is_rival) = match column {
                Column::Ottla => (String::new(), false),
                Column::Rival(name) => (name.into(), true),
                Column::Floor(name) => (name.into(), false),
            };
            let (ours, theirs) = (median(Column::Ottla), median(column));
            Line { part, work, unit, beside, is_rival, ours, theirs, target: target(column) }
        };
        columns.into_iter().map(line).collect()
    }
}

pub fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

#[derive(Default)]
pub struct Report {
    /// The program that the next rows are about.
    pub part: &'static str,
    rows: Vec<Row>,
}

impl Report {
    pub fn row(&mut self, work: &str, unit: &str) -> &mut Row {
        let name = [self.part, work, unit].map(String::from);
        let index = self.rows.iter().position(|row| row.name == name).unwrap_or_else(|| {
            self.rows.push(Row { name, ..Row::default() });
            self.rows.len() - 1
        });
        &mut self.rows[index]
    }

    /// Takes the rows so far.
    pub fn take(&mut self) -> Vec<Line> {
        self.rows.drain(..).flat_map(|row| row.lines()).collect()
    }
}
