//! Tables of offsets: CSV as Kafka or a spreadsheet saves it, and what `kafka-consumer-groups --describe` and
//! ConsumerOffsetChecker print. A row is read as it stands, or the whole file is refused.

use std::ops::Range;

use ottla_wire::ids::Topic;

use super::cells::{CSV, Line, Separator, lines};
use super::{Cause, Row, offset};

const EXPECTED: &str = "expected topic,partition,offset or group,topic,partition,offset";
/// How many rows may stand above the table.
const MAX_TITLE_ROWS: usize = 100;

// Titles, in lower case and with letters and digits alone.
const GROUP: &[&str] =
    &["group", "groupid", "groupname", "consumergroup", "consumergroupid", "consumergroupname"];
const TOPIC: &[&str] = &["topic", "topicname"];
const PARTITION: &[&str] = &["partition", "partitionid", "pid"];
const OFFSET: &[&str] = &["offset", "newoffset", "currentoffset", "committedoffset"];
/// Kafka's tools print these after the offset, and then the names of the consumer.
const FIGURES: &[&str] = &["logendoffset", "logsize", "lag"];
const CONSUMER: &[&str] = &["owner", "consumerid", "host", "clientid", "groupinstanceid"];
/// A title with one of these in it might be the group's.
const GROUP_SIGNS: &[&str] = &["group", "grp", "grup", "consumer"];

/// How Kafka's tools say "none".
const NONE: &[&str] = &["-", "unknown"];
/// How their remarks start, between tables and after them.
const REMARKS: &[&str] = &["Note:", "Warning:", "Consumer group '", "BROKER INFO", "SLF4J:", "log4j:"];
/// And their reports of a partition or group that the table lacks.
const FAILURES: &[&str] = &["Error:", "Error while", "Could not fetch", "No broker for", "Exiting due to"];

/// Where each value stands in a row.
struct Columns {
    separator: Separator,
    /// Empty for a table with no header.
    titles: Vec<String>,
    /// From the table's first column to its last.
    span: Range<usize>,
    group: Option<usize>,
    topic: usize,
    partition: usize,
    offset: usize,
}

/// `named` is the group that the user gave for a table that names none.
pub(super) fn parse(text: &str, named: Option<&str>) -> Result<Vec<Row>, Cause> {
    let Some((columns, first)) = find_table(text)? else { return Ok(Vec::new()) };
    let mut rows = Vec::new();
    for line in lines(text, columns.separator) {
        let line = line?;
        let row = match columns.row(&line, named) {
            Ok(_) if line.number < first => {
                return Err(line.wrong("it is a row, and stands above the header"));
            }
            Ok(row) => row,
            Err(_) if starts_with_any(&line, FAILURES) => {
                let problem = "the tool that printed this failed here, so offsets may be missing";
                return Err(line.wrong(format_args!("{problem}; delete the line to import the rest")));
            }
            Err(_) if line.number < first || is_remark(&line) => None,
            Err(_) if titles(&line) == columns.titles && columns.group.is_some() => None,
            Err(_) if titles(&line) == columns.titles && line.number == first => None,
            Err(_) if titles(&line) == columns.titles => {
                return Err(
                    line.wrong("a second table starts, and no column says whose it is; split the file")
                );
            }
            Err(problem) => return Err(line.wrong(problem)),
        };
        rows.extend(row);
    }
    Ok(rows)
}

/// Gives the columns, and the number of the table's first line.
fn find_table(text: &str) -> Result<Option<(Columns, usize)>, Cause> {
    let top = |separator| lines(text, separator).take(MAX_TITLE_ROWS).flatten();
    for separator in CSV.into_iter().chain([Separator::Spaces]) {
        if let Some(line) = top(separator).find(is_header) {
            let columns = Columns::of_header(&line, separator).map_err(|problem| line.wrong(problem))?;
            return Ok(Some((columns, line.number)));
        }
    }
    let first_row = |separator| Some((top(separator).find(|line| line.filled().count() >= 3)?, separator));
    let found = CSV.into_iter().filter_map(first_row).min_by_key(|(line, _)| line.number);
    // With no header, a line above is a title only if it could not be a damaged row.
    let above = |line: &Line| found.as_ref().is_none_or(|(first, _)| line.number < first.number);
    let mut spaced = top(Separator::Spaces).take_while(above);
    let doubtful = match &found {
        Some((_, separator)) => (top(*separator).take_while(above).find(|line| line.filled().count() > 1))
            .or_else(|| spaced.find(holds_figures)),
        None => spaced.next(),
    };
    if let Some(line) = doubtful {
        return Err(
            line.wrong(format_args!("{EXPECTED}, a header that names those columns, or another format"))
        );
    }
    let Some((line, separator)) = found else { return Ok(None) };
    let span = line.filled().next().unwrap_or(0)..line.filled().next_back().map_or(0, |last| last + 1);
    if span.len() > 4 {
        return Err(line.wrong(format_args!("{EXPECTED}, or a header that names those columns")));
    }
    let (group, end) = ((span.len() == 4).then_some(span.start), span.end);
    let columns = Columns {
        separator,
        titles: Vec::new(),
        span,
        group,
        topic: end - 3,
        partition: end - 2,
        offset: end - 1,
    };
    Ok(Some((columns, line.number)))
}

fn titles(line: &Line) -> Vec<String> {
    let plain = |cell: &String| cell.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let end = line.filled().next_back().map_or(0, |last| last + 1);
    line.cells[..end].iter().map(plain).collect()
}

fn is_header(line: &Line) -> bool {
    let titles = titles(line);
    [TOPIC, PARTITION, OFFSET].iter().all(|names| titles.iter().any(|title| names.contains(&title.as_str())))
}

fn is_number(cell: &str) -> bool {
    cell.parse::<i64>().is_ok()
}

/// A column that once had a gap is saved as floats, which are exact up to 15 digits. `1.000` may be a thousand.
fn whole(cell: &str) -> &str {
    cell.strip_suffix(".0").filter(|digits| digits.len() <= 15).unwrap_or(cell)
}

fn is_figure(cell: &str) -> bool {
    is_number(cell) || NONE.contains(&cell)
}

/// Whether two numbers stand side by side, as a partition and its offset do.
fn holds_figures(line: &Line) -> bool {
    let text = line.text();
    let words: Vec<_> = text.split([' ', ',', ';', '|', '"']).filter(|word| !word.is_empty()).collect();
    words.windows(2).any(|pair| pair.iter().all(|word| is_number(word)))
}

fn starts_with_any(line: &Line, starts: &[&str]) -> bool {
    let text = line.text();
    starts.iter().any(|start| text.starts_with(start))
}

/// ConsumerOffsetChecker ends with lines such as `1 -> kafka1:9092`.
fn is_remark(line: &Line) -> bool {
    starts_with_any(line, REMARKS) || is_number(line.cell(0)) && line.cell(1) == "->"
}

impl Columns {
    fn of_header(line: &Line, separator: Separator) -> Result<Self, String> {
        let titles = titles(line);
        let only = |what: &str, fits: &dyn Fn(&str) -> bool| {
            let mut found = (0..titles.len()).filter(|column| fits(&titles[*column]));
            match (found.next(), found.next()) {
                (Some(one), Some(other)) => Err(format!(
                    "both {:?} and {:?} might be the {what}; delete or rename one",
                    line.cell(one),
                    line.cell(other)
                )),
                (one, _) => Ok(one),
            }
        };
        let needed =
            |what, names: &[&str]| only(what, &|title| names.contains(&title))?.ok_or(EXPECTED.to_owned());
        let group = only("group", &|title| {
            !CONSUMER.contains(&title) && GROUP_SIGNS.iter().any(|sign| title.contains(sign))
        })?;
        if let Some(column) = group.filter(|column| !GROUP.contains(&titles[*column].as_str())) {
            return Err(might_name_group(&format!("{:?}", line.cell(column))));
        }
        Ok(Self {
            separator,
            span: 0..titles.len(),
            group,
            topic: needed("topic", TOPIC)?,
            partition: needed("partition", PARTITION)?,
            offset: needed("offset", OFFSET)?,
            titles,
        })
    }

    fn is_read(&self, column: usize) -> bool {
        [self.topic, self.partition, self.offset].contains(&column) || self.group == Some(column)
    }

    /// `None` for the row of a member that has no partitions.
    fn row(&self, line: &Line, named: Option<&str>) -> Result<Option<Row>, String> {
        self.check_width(line)?;
        let number = line.cell(self.partition);
        if number == "-" && line.cell(self.offset) == "-" {
            return Ok(None);
        }
        let group = self.group.map(|column| line.cell(column).to_owned());
        if group.as_ref().is_some_and(String::is_empty) {
            return Err("it has no group; if cells are merged, fill each one in".into());
        }
        let partition = whole(number).parse().ok().filter(|number| *number >= 0);
        let partition =
            partition.ok_or_else(|| format!("{number:?} is not a partition number; {EXPECTED}"))?;
        let topic = Topic::new(line.cell(self.topic)).map_err(|error| format!("{error}; {EXPECTED}"))?;
        let offset = match line.cell(self.offset) {
            "" if line.filled().all(|column| column < self.offset) => {
                return Err("it has no offset; write -1 for none".into());
            }
            none if NONE.contains(&none) => None,
            number => offset(whole(number))?,
        };
        if group.is_none() {
            self.check_ignored(line, named)?;
        }
        Ok(Some(Row { line: Some(line.number), group, partition: topic.partition(partition), offset }))
    }

    /// A cell too many or too few puts the others under the wrong titles.
    fn check_width(&self, line: &Line) -> Result<(), String> {
        let (found, width) = (line.cells.len(), self.span.end);
        let is_figures = |column: &usize| FIGURES.contains(&self.titles[*column].as_str());
        let last_read = self.span.clone().rfind(|column| self.is_read(*column)).unwrap_or(0);
        let last_figure = (0..self.titles.len()).rfind(is_figures).filter(|column| *column > last_read);
        let fits = match (self.separator, last_figure) {
            // The names that follow may be missing, hold spaces or run together.
            (Separator::Spaces, Some(last)) => {
                (0..=last).filter(is_figures).all(|column| is_figure(line.cell(column)))
                    && (found <= width || last + 1 < width && !is_figure(line.cell(last + 1)))
            }
            (Separator::Spaces, None) => found == width,
            (Separator::Byte(_), _) => {
                let next = line.cell(self.offset + 1);
                let is_split_number = found > width && next.len() == 3 && is_number(next);
                let is_shifted = found < width && (self.span.start..last_read).any(|it| !self.is_read(it));
                line.filled().all(|column| self.span.contains(&column)) && !is_split_number && !is_shifted
            }
        };
        match (fits, self.separator) {
            (true, _) => Ok(()),
            (false, Separator::Spaces) => {
                Err("its values do not line up with the header; if a name holds a space, use CSV".into())
            }
            (false, _) => Err(format!(
                "it has {} values where the table has {} columns; write offsets in digits alone, and quote names",
                line.filled().count(),
                self.span.len()
            )),
        }
    }

    /// In a table with no column for the group, all rows go to one. That is wrong if some column did name theirs.
    fn check_ignored(&self, line: &Line, named: Option<&str>) -> Result<(), String> {
        for (column, title) in self.titles.iter().enumerate().filter(|(column, _)| !self.is_read(*column)) {
            let (cell, title) = (line.cell(column), title.as_str());
            let is_known = FIGURES.contains(&title) || CONSUMER.contains(&title);
            if !is_known && (Some(cell) == named || title.is_empty() && !cell.is_empty() && !is_number(cell))
            {
                return Err(might_name_group(&(column + 1).to_string()));
            }
        }
        Ok(())
    }
}

fn might_name_group(column: &str) -> String {
    format!("column {column} might name the group; title it \"group\" if it does, and else delete it")
}
