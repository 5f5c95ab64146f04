use super::*;

/// Each offset as `group topic-partition offset`.
fn rows(text: &str) -> Result<Vec<String>, String> {
    let Contents::Plain { groups, .. } = parse_for(text, Some("g")).map_err(|error| error.to_string())?
    else {
        panic!("ours")
    };
    let row = |group: &Option<String>, id, offset: &Option<Offset>| {
        format!("{} {id} {}", group.as_deref().unwrap_or("?"), Offset::to_wire(*offset))
    };
    Ok(groups
        .iter()
        .flat_map(|(group, offsets)| offsets.iter().map(move |(id, offset)| row(group, id, offset)))
        .collect())
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    for text in [
        "007,t,0,9007199254740993\n007,t,1,-1\n",
        "\r\n Group ; Topic;PARTITION;Offset;;\r\n;;;\r\n007; t ;0;9007199254740993 ;\r\n\r\n\"007\";t;1;-1",
        "sep=;\roffset;note;partition;topic;group\r9007199254740993;a,b,c;0;t;007\r-1;;1;t;007\r",
        "\"007\", \"t\", \"0\", \"9007199254740993\"\n007,t,1,-1\n007,t,1,-1\n",
        "007\tt\t0\t9007199254740993\n007\tt\t1\t-1\n",
        "Offsets, 3 March\n\n,group_name,topic,partition,offset\n0,007,t,0,9007199254740993\n1,007,t,1,-1\n",
        "Before the move\n,,007,t,0,9007199254740993\n,,007,t,1,-1\n",
        "note,group,topic,partition,offset\n\"two\nlines\",007,t,0,9007199254740993\n,007,t,1,-1\n",
        "# saved\r\n /consumers/007/offsets/t/0 : 9007199254740993\r\n\r\n/consumers/007/offsets/t/1:null\r\n",
        "\n{\"groupid\": \"007\",\r\n \"offsets\": {\"t\": {\"0\": 9007199254740993, \"1\": \"-1\"}}}\n\n",
    ] {
        assert_eq!(rows(text).unwrap(), ["007 t-0 9007199254740993", "007 t-1 -1"], "{text}");
    }
    assert_eq!(rows("t,0.0,5.0").unwrap(), ["? t-0 5"]);
    assert_eq!(rows("/consumers/a:b/offsets/t/0:5").unwrap(), ["a:b t-0 5"]);
}

#[test]
fn what_could_be_misread_is_refused_with_its_cause() {
    for (text, expected) in [
        ("t,0,5\n\nt,1,1.23E+11\n", "line 3: not a valid offset: \"1.23E+11\""),
        ("t,0,5\nt,1,1,234\n", "line 2: it has 4 values"),
        ("t;0;1.234\n", "no separators"),
        ("t,0,5\nt,1,\n", "line 2: it has no offset"),
        ("t,0,5\nt,0,6\n", "line 2: t-0 is given twice"),
        ("thema,teil,stand\nt,0,6\n", "line 1: \"teil\" is not a partition number"),
        ("topic,partition,offset\n", "no offsets"),
        ("", "no offsets"),
        ("group,topic,partition,offset,lag\ng,t,0,5,9\n,t,1,6,9\n", "line 3: it has no group"),
        ("g,t,0,5\n,t,1,6\n", "line 2: it has no group"),
        (",t,0,5\ng,t,1,6\n", "line 2: it has 4 values"),
        ("app,topic,partition,offset\nh,t,0,7\ng,t,1,5\n", "line 3: column 1 might name the group"),
        (",topic,partition,offset\nh,t,0,7\n", "line 2: column 1 might name the group"),
        ("Gruppe;topic;partition;offset\nh;t;0;7\n", "line 1: column \"Gruppe\" might name the group"),
        ("group,old group,topic,partition,offset\n", "might be the group"),
        ("topic,partition,current-offset,new-offset\n", "might be the offset"),
        ("topic,partition,offset,note\nt,0,1,234,\n", "line 2: it has 4 values"),
        ("note,partition,offset,lag,topic,related\n1,2,40,t,u\n", "line 2: it has 5 values"),
        ("topic,partition,offset,note\nt,0,1,\"oops\nt,1,2,\n", "line 2: a quote is never closed"),
        ("t,0,5\ntopic,partition,offset\nt,1,6\n", "line 1: it is a row"),
        ("t,0,\nt,1,6\n", "line 1: expected"),
        ("t,0,9007199254740992.0\n", "line 1: not a valid offset"),
        ("t 0 5\nt,1,6\n", "line 1: expected"),
        ("TOPIC PARTITION OFFSET\nt 0 5\nTOPIC PARTITION OFFSET\nt 1 5\n", "line 3: a second table"),
        ("GROUP TOPIC PARTITION OFFSET LAG OWNER\na b 7 0 5 9 none\n", "line 2: its values do not line up"),
        ("GROUP TOPIC PARTITION OFFSET LAG OWNER\ng t 0    9 none\n", "line 2: its values do not line up"),
        ("Group Topic Pid Offset\ng t 0 5\nNo broker for partition t - 1\n", "line 3: the tool that printed"),
        ("/consumers/g/offsets/t/0:5\n/consumers/g/offsets/t/1", "line 2"),
        ("/consumers/g/owners/t/0:5", "is not /consumers/GROUP/offsets"),
        (r#"{"groupid": "g", "offsets": {"t": {"0": 1.5}}}"#, "line 1"),
        (r#"{"groupid": "g", "offsets": {"t": {"0": 1, "0": 2}}}"#, "twice"),
    ] {
        let message = rows(text).unwrap_err();
        assert!(message.contains(expected), "{text:?}: {message}");
    }
}

#[test]
fn an_empty_cell_keeps_its_column() {
    assert_eq!(
        rows("note,partition,offset,lag,topic,related\n,1,2,40,orders,refunds\n").unwrap(),
        ["? orders-1 2"]
    );
}

#[test]
fn tables_that_kafkas_tools_print_are_read() {
    for text in [
        "[2016-03-01 06:00:00,000] WARN WARNING: ConsumerOffsetChecker is deprecated\n\
         Group  Topic  Pid Offset  logSize Lag     Owner\ng t 0 5 9 4 none\ng t 1 unknown 9 unknown g_a-0\n\
         BROKER INFO\n1 -> kafka1:9092\n",
        "GROUP, TOPIC, PARTITION, CURRENT OFFSET, LOG END OFFSET, LAG, OWNER\n\
         g, t, 0, 5, 9, 4, none\ng, t, 1, unknown, 9, unknown, none\n",
        "\nGROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID\n\
         g t 0 5 9 4 my app-1 /10.0.0.1 my app\ng - - - - - spare /10.0.0.2 spare\n\
         Consumer group 'g' has no active members.\n\n\
         GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID\ng t 1 - 9 - - - -",
    ] {
        assert_eq!(rows(text).unwrap(), ["g t-0 5", "g t-1 -1"], "{text}");
    }
    let of_0_10_2 = "Note: This will only show information about consumers that use ZooKeeper.\n\n\
        TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID\nt 0 5 9 4 long-id/10.0.0.1 c\n";
    assert_eq!(rows(of_0_10_2).unwrap(), ["? t-0 5"]);
}

const EXPORT: &str = r#"{"format":"ottla-offsets","version":1,"command":"export","created":"","groups":2}"#;
const UNDO: &str = r#"{"format":"ottla-offsets","version":1,"command":"copy","created":""}"#;

fn group_line(value: &str) -> String {
    format!(r#"{{"group":"g","partitions":[{{"topic":"t","partition":0,"kafka":{value}}}]}}"#)
}

#[test]
fn an_export_that_is_cut_short_or_too_new_is_refused() {
    let error = |text: String| parse(&text).err().unwrap().to_string();
    assert!(error(format!("{EXPORT}\n{}\n", group_line("5"))).contains("cut short"));
    assert!(error(EXPORT.replace(":1,", ":2,")).contains("upgrade Ottla"));
    for bad in ["-5", "{}", r#"{"wsa":1,"became":2}"#] {
        assert!(error(format!("{EXPORT}\n\n{}\n", group_line(bad))).contains("line 3"), "{bad}");
    }
}

#[test]
fn an_undo_file_keeps_the_first_old_value_and_survives_a_torn_line() {
    let (first, second) = (group_line(r#"{"was":null,"became":5}"#), group_line(r#"{"was":5,"became":6}"#));
    let Ok(Contents::Ottla { groups, .. }) = parse(&format!("{UNDO}\n{first}\n{second}\n{}", &first[..20]))
    else {
        panic!()
    };
    let expected = crate::reconcile::Restore::Undo { was: None, became: Some(Offset(6)) };
    assert_eq!(groups[0].wanted.partitions.values().next().unwrap().kafka, Some(expected));
}
