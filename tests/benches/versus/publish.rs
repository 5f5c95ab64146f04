//! The table and the plot, of all the runs that `target/bench` has.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::Write as _;
use std::path::Path;

use crate::report::{Line, median};

const HEADER: &str =
    "| Work | Unit | Ottla | Beside | Result | Range | Target |\n|---|---|--:|---|--:|--:|--:|\n";

/// One comparison, in each run that made it.
struct Runs<'a>(Vec<&'a Line>);

/// Adds to the figures on file, prints what is new, and writes the table and the plot again.
pub fn save(new: &[Line]) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("bench");
    fs::create_dir_all(&folder).expect("a folder for the report");
    let path = folder.join("runs.jsonl");
    let mut file = File::options().create(true).append(true).open(&path).expect("the figures");
    for line in new {
        writeln!(file, "{}", serde_json::json!(line)).expect("the figures");
        print!("{}", Runs(vec![line]).row(None));
    }
    let text = fs::read_to_string(path).expect("the figures");
    let lines: Vec<Line> = text.lines().map(|line| serde_json::from_str(line).expect("a line")).collect();
    let mut all: Vec<Runs> = Vec::new();
    for line in &lines {
        match all.iter_mut().find(|runs| is_same_work(runs.0[0], line) && runs.0[0].beside == line.beside) {
            Some(runs) => runs.0.push(line),
            None => all.push(Runs(vec![line])),
        }
    }
    fs::write(folder.join("performance.md"), table(&all)).expect("the table");
    fs::write(folder.join("performance.svg"), plot(&all)).expect("the plot");
}

fn is_same_work(a: &Line, b: &Line) -> bool {
    (&a.part, &a.work, &a.unit) == (&b.part, &b.work, &b.unit)
}

/// About three digits.
fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0, 0.1].iter().take_while(|bound| value.abs() < **bound).count();
    format!("{value:.decimals$}")
}

impl Runs<'_> {
    fn median(&self, of: fn(&Line) -> f64) -> f64 {
        median(&Vec::from_iter(self.0.iter().map(|line| of(line))))
    }

    fn range(&self) -> [f64; 2] {
        [f64::min, f64::max].map(|pick| self.0.iter().map(|line| line.result()).fold(f64::NAN, pick))
    }

    /// It leaves out what the row `above` has said.
    fn row(&self, above: Option<&Line>) -> String {
        let (line, result, [least, most]) = (self.0[0], self.median(Line::result), self.range().map(figure));
        let work = if above.is_some_and(|it| it.work == line.work) { "" } else { &line.work };
        let ours = match above.is_some_and(|it| is_same_work(it, line)) {
            true => "| ".into(),
            false => format!("{} | {}", line.unit, figure(self.median(|it| it.ours))),
        };
        let (beside, times, words) = match format!("{}: {}", line.beside, figure(self.median(|it| it.theirs)))
        {
            _ if line.beside.is_empty() => (String::new(), "", ""),
            beside => (beside, "×", if line.is_rival { " better" } else { " the cost" }),
        };
        let shown = if times.is_empty() { String::new() } else { format!("{}×{words}", figure(result)) };
        let target = match line.target {
            Some(target) if line.meets(result) => format!("{target}{times}"),
            Some(target) => format!("**{target}{times}**"),
            None => String::new(),
        };
        format!("| {work} | {ours} | {beside} | {shown} | {least}–{most} | {target} |\n")
    }
}

fn table(all: &[Runs]) -> String {
    let (mut table, mut above) = (HEADER.to_owned(), None::<&Line>);
    for runs in all {
        if above.take_if(|it| it.part != runs.0[0].part).is_some() || table == HEADER {
            _ = writeln!(table, "| **{}** | | | | | | |", runs.0[0].part);
        }
        table += &runs.row(above.replace(runs.0[0]));
    }
    table
}

/// A bar for each ratio that has a target, on a scale of logarithms.
fn plot(all: &[Runs]) -> String {
    let has_bar = |runs: &&Runs| !runs.0[0].beside.is_empty();
    let bars: Vec<_> =
        all.iter().filter(has_bar).filter_map(|runs| Some((runs, runs.0[0].target?))).collect();
    let (x, bottom) = (|ratio: f64| 760.0 + 120.0 * ratio.clamp(0.08, 100.0).log10(), 50 + 18 * bars.len());
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 1060 {}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n<text x='530' y='22' text-anchor='middle' font-size='14'>\
         How many times better Ottla is than what it is measured beside. A line spans the runs, and a tick marks the target.</text>\n",
        bottom + 26
    );
    for ratio in [0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0] {
        let (at, below) = (x(ratio), bottom + 14);
        _ = writeln!(
            svg,
            "<path d='M{at:.0} 38V{bottom}' stroke='#ddd'/><text x='{at:.0}' y='{below}' text-anchor='middle'>{ratio}×</text>"
        );
    }
    for (index, (runs, target)) in bars.into_iter().enumerate() {
        let (line, result, [least, most]) = (runs.0[0], runs.median(Line::result), runs.range());
        let (y, colour) = (52 + 18 * index, if line.meets(result) { "#4cae8a" } else { "#e8a13c" });
        let [one, end, least, most, tick] =
            [1.0, result, least, most, target].map(|it| x(if line.is_rival { it } else { it.recip() }));
        let label = format!("{}: {}, {} ({})", line.part, line.work.replace('`', ""), line.unit, line.beside);
        _ = writeln!(
            svg,
            "<text x='620' y='{}' text-anchor='end'>{label}</text><path d='M{one:.0} {y}H{end:.0}' stroke='{colour}' stroke-width='12'/>\
             <path d='M{least:.0} {y}H{most:.0}M{tick:.0} {}v16' stroke='black' stroke-width='1.5'/>",
            y + 4,
            y - 8,
        );
    }
    svg + "</svg>\n"
}
