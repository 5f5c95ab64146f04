//! `kafka-consumer-groups --reset-offsets --export`: topic, partition and offset, with the group first when
//! there are several. It is also read as a spreadsheet saves it.

use csv::{ReaderBuilder, Trim};
use ottla_wire::ids::Topic;

use super::{Cause, Row, Rows, offset};

const EXPECTED: &str = "expected topic,partition,offset or group,topic,partition,offset";

/// Where each value stands in a row.
#[derive(Clone, Copy)]
struct Columns {
    group: Option<usize>,
    topic: usize,
    partition: usize,
    offset: usize,
    count: usize,
}

pub(super) fn parse(text: &str) -> Result<Vec<Row>, Cause> {
    let mut lines = (1..).zip(text.lines()).filter(|(_, line)| {
        let line = line.trim_matches([' ', '\t', ',', ';', '"', '\u{a0}']);
        !line.is_empty() && !line.eq_ignore_ascii_case("sep=")
    });
    let Some((line, first)) = lines.next() else { return Ok(Vec::new()) };
    let at = |line| move |problem| Cause::Line { line, problem };
    let split_by = |delimiter| (delimiter, fields(first, delimiter));
    let found = [b',', b';', b'\t'].into_iter().map(split_by).find(|(_, fields)| fields.len() >= 3);
    let (delimiter, first) =
        found.ok_or_else(|| format!("{EXPECTED}, or another offsets format")).map_err(at(line))?;
    let mut rows = Vec::new();
    let columns = match (header(&first), first.len()) {
        (Some(columns), _) => columns,
        (None, count @ (3 | 4)) => {
            let columns = Columns {
                group: (count == 4).then_some(0),
                topic: count - 3,
                partition: count - 2,
                offset: count - 1,
                count,
            };
            rows.push(row(&first, columns).map_err(at(line))?);
            columns
        }
        (None, _) => return Err(at(line)(format!("{EXPECTED}, or a header row that names those columns"))),
    };
    for (line, text) in lines {
        rows.push(row(&fields(text, delimiter), columns).map_err(at(line))?);
    }
    Ok(rows)
}

/// Without the empty cells that a spreadsheet leaves around a table.
fn fields(line: &str, delimiter: u8) -> Vec<String> {
    let mut builder = ReaderBuilder::new();
    let mut reader =
        builder.has_headers(false).delimiter(delimiter).trim(Trim::All).from_reader(line.as_bytes());
    let record = reader.records().flatten().next().unwrap_or_default();
    // A quote that follows a space is not one to the reader.
    let unquoted = |field: &str| {
        field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(field).to_owned()
    };
    let spaced = line.contains(" \"");
    let mut fields: Vec<String> =
        record.iter().map(|field| if spaced { unquoted(field) } else { field.into() }).collect();
    while fields.last().is_some_and(String::is_empty) {
        fields.pop();
    }
    fields.into_iter().skip_while(String::is_empty).collect()
}

fn header(fields: &[String]) -> Option<Columns> {
    let plain = |field: &String| field.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let column = |names: &[&str]| {
        let mut found = (0..).zip(fields).filter(|(_, field)| names.contains(&plain(field).as_str()));
        found.next().filter(|_| found.next().is_none()).map(|(index, _)| index)
    };
    Some(Columns {
        group: column(&["group", "groupid", "consumergroup"]),
        topic: column(&["topic"])?,
        partition: column(&["partition"])?,
        offset: column(&["offset", "newoffset", "currentoffset"])?,
        count: fields.len(),
    })
}

fn row(fields: &[String], columns: Columns) -> Result<Row, String> {
    let wrong_count =
        || format!("it has {} values where the first row has {}; {EXPECTED}", fields.len(), columns.count);
    let field =
        |index: usize| fields.get(index).filter(|_| fields.len() <= columns.count).ok_or_else(wrong_count);
    let topic = Topic::new(field(columns.topic)?).map_err(|error| format!("{error}; {EXPECTED}"))?;
    let number = field(columns.partition)?;
    let partition = number.parse().ok().filter(|number| *number >= 0);
    let partition = partition.ok_or_else(|| format!("{number:?} is not a partition number; {EXPECTED}"))?;
    let group = columns.group.map(field).transpose()?.cloned();
    if group.as_ref().is_some_and(String::is_empty) {
        return Err("its group is empty".into());
    }
    Ok(Row { group, partition: topic.partition(partition), offset: offset(field(columns.offset)?)? })
}

/// Kafka's tool knows no way to mark a cell as text, so such names cannot be both safe and right.
pub(super) fn objection(group: &str) -> Option<&'static str> {
    if group.starts_with(['=', '+', '-', '@']) {
        return Some("a spreadsheet would run its name as a formula");
    }
    let altered =
        group.trim() != group || group.is_empty() || group.contains(|c: char| c.is_control() || c == '"');
    altered.then_some("its name would not be read back as it is")
}

pub(super) fn write(groups: &Rows<'_>, several: bool) -> Result<Vec<u8>, Cause> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for (group, rows) in groups {
        for (id, offset) in rows {
            let fields =
                [group.name.clone(), id.topic.to_string(), id.partition.to_string(), offset.to_string()];
            writer.write_record(&fields[usize::from(!several)..]).map_err(std::io::Error::from)?;
        }
    }
    Ok(writer.into_inner().map_err(|failure| failure.into_error())?)
}
