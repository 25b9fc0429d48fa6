//! Files as people bring them: compressed, indented, dumped, or with identities in several parts.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use oncelog::Record;
use serde_json::{Value, json};

use super::sandbox::{Sandbox, numbered};

const EVENTS: &str = "{\"id\":1,\"n\":[1.10,\"a b\"]}\n{\"id\":\"]\",\"n\":{}}\n";

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn column(sandbox: &Sandbox, topic: &str, name: &str) -> Value {
    let records = sandbox.json(&format!("consume {topic} --json"));
    records.iter().map(|it| it[name].clone()).collect()
}

fn send(sandbox: &Sandbox, records: &[Record<'_>]) {
    let broker = sandbox.broker();
    broker.producer().unwrap().send_all("t", records).unwrap();
    broker.close().unwrap();
}

#[test]
fn json_in_any_layout_gives_the_same_events() {
    let sandbox = Sandbox::with_topic(1);
    let indented = "{\n  \"id\": 1,\n  \"n\": [\n    1.10,\n    \"a b\"\n  ]\n}\n{\n  \"id\": \"]\",\n  \"n\": {}\n}";
    let array = format!("[\n{}\n]", indented.replace("}\n{", "},\n{"));
    let (first, second) = EVENTS.split_at(10);
    let produce = "produce t --id-field id --producer p";
    sandbox.feed(produce, &array).says(&["stored 2 lines"]);
    assert_eq!(sandbox.ok("consume t"), EVENTS);
    // A named producer skips only what is the same, byte for byte.
    for input in [
        EVENTS.into(),
        indented.replace('\n', "\r\n").into(),
        format!("[{}]", EVENTS.trim().replace('\n', ",")).into(),
        EVENTS.replace('\n', "").into(),
        EVENTS.replace('\n', "\r").into(),
        EVENTS.replace('\n', ",\n").into(),
        EVENTS.replace("{\"id", "\x1e{\"id").into(),
        gzip(format!("\u{feff}{array}")),
        [gzip(first), gzip(second)].concat(),
    ] {
        sandbox
            .feed(produce, input)
            .says(&["stored 0 lines, skipped 2"]);
    }
}

#[test]
fn a_mistake_in_an_array_is_named_by_its_line() {
    for (input, cause) in [
        ("[\n{\"id\":1},\n{\n\"id\": 2 3}]", "line 3: it is not JSON"),
        ("[\n{\"id\":1},\n7]", "line 3: it is not a JSON object"),
        ("[\n{\"id\":1},\n{\"id\":2", "line 3: it is not JSON: EOF"),
        ("\n[{\"id\":1},", "the array from line 2 never ends"),
    ] {
        let ran = Sandbox::with_topic(1).feed("produce t --id-field id", input);
        ran.fails(&[cause, "stored 1 line,"]);
    }
}

#[test]
fn a_mistake_among_events_on_one_line_is_named_by_its_number() {
    let input = r#"[{"id":1},{"id":2},{"x":3},{"id":4}]"#;
    let ran = Sandbox::with_topic(1).feed("produce t --id-field id", input);
    ran.fails(&["line 1, event 3 of the input: it has no field"]);
}

#[test]
fn events_are_taken_from_an_array_inside_each_object() {
    let pages = r#"{"note": "\"hits\":[0]", "x": {"hits": {"hits": [0]}}, "hits": {"n": [0],
        "hits": [{"id":9007199254740993}, {"id":9007199254740992}]}, "next": [[{}]]}
        {"h\u0069ts": {"hits": []}} [{"hits.hits": [{"id":3}]}]"#;
    let sandbox = Sandbox::with_topic(1);
    let ran = sandbox.feed("produce t --id-field id --events-field hits.hits", pages);
    ran.says(&["stored 3 lines"]);
    let stored = "{\"id\":9007199254740993}\n{\"id\":9007199254740992}\n{\"id\":3}\n";
    assert_eq!(sandbox.ok("consume t"), stored);
}

#[test]
fn an_object_without_its_array_stops_the_command() {
    let page = r#"{"data": [{"id": 1}]}"#;
    let ran = Sandbox::with_topic(1).feed("produce t --id-field id", page);
    ran.fails(&[r#"add --events-field "data""#]);
    for (next, cause) in [
        (
            r#"{"error": "slow down"}"#,
            "line 2: the value there has no array",
        ),
        (r#"{"data": null}"#, "line 2: the value there has no array"),
        ("<html>", "line 2: the value there has no array"),
        ("]", "line 2: the value there has no array"),
        (
            "[\u{feff}{\"data\": []}]",
            "line 2: the value there has no array",
        ),
        (r#"{"data": [], "next":"#, "cut short"),
        (r#"[{"data": []},"#, "cut short"),
        (r#"[[{"data": []}]"#, "cut short"),
    ] {
        let produce = "produce t --id-field id --events-field /data";
        let ran = Sandbox::with_topic(1).feed(produce, format!("{page}\n{next}"));
        ran.fails(&[cause, "stored 1 line,"]);
    }
}

#[test]
fn gzip_that_is_cut_short_fails_with_whole_lines_stored() {
    let (sandbox, text) = (Sandbox::with_topic(1), numbered(0..50_000));
    let (produce, packed) = ("produce t --producer p", gzip(&text));
    let ran = sandbox.feed(produce, &packed[..packed.len() / 2]);
    ran.fails(&["gzip data is damaged or cut short"]);
    sandbox.feed(produce, &packed).says(&[]);
    assert!(sandbox.ok("consume t") == text);
}

#[test]
fn what_is_not_text_is_refused_by_name() {
    let sandbox = Sandbox::with_topic(1);
    let tar = [b"a.jsonl", &[0; 250][..], b"ustar\0", EVENTS.as_bytes()].concat();
    for (input, name) in [
        (&b"\x28\xb5\x2f\xfd\x04\n"[..], "zstd -dc"),
        (b"BZh91AY&SY\n", "bzip2 -dc"),
        (b"\xfd7zXZ\0\n", "xz -dc"),
        (b"PK\x03\x04\n\0", "zip"),
        (b"PAR1\x15\x04", "Parquet"),
        (b"\xff\xfe\0\0a\0\0\0", "UTF-32"),
        (b"a\0b\0\n\0", "UTF-16 without"),
        (&gzip(tar), "tar archive"),
        (&gzip(gzip("a")), "twice"),
    ] {
        sandbox.feed("produce t", input).fails(&[name]);
    }
    assert_eq!(sandbox.ok("consume t"), "");
    sandbox
        .feed("produce t", "BZh9 PAR1\n")
        .says(&["stored 1 line"]);
}

#[test]
fn a_dump_restores_every_byte_header_and_timestamp() {
    let sandbox = Sandbox::new();
    for topic in ["t", "u"] {
        sandbox.ok(&format!(
            "topic create {topic} --partitions 3 --max-record-bytes 1000"
        ));
    }
    let headers = [
        (&b"id"[..], Some(&b"first"[..])),
        (b"\xff", None),
        (b"h", Some(b"")),
        (b"h", Some(b"\xfe")),
    ];
    send(
        &sandbox,
        &[
            Record::new("two\nlines").key("a").id("1").timestamp_ms(5),
            Record::new(b"\xff\0").key(b"\xfe").timestamp_ms(-7),
            Record::new("").key("").id(""),
            Record::tombstone("a"),
            Record::new([1; 1000]).partition(2),
            Record::from_parts(None, None, headers.into_iter()).partition(1),
        ],
    );
    let contents = |topic: &str| {
        let mut records = sandbox.json(&format!("consume {topic} --json"));
        records.sort_by_key(|record| record["partition"].as_u64());
        records.iter_mut().for_each(|it| it["topic"] = Value::Null);
        records
    };
    let dump = sandbox.ok("consume t --json");
    let produce = "produce u --json --producer p";
    sandbox.feed(produce, &dump).says(&["stored 6 lines"]);
    assert_eq!(contents("u"), contents("t"));

    sandbox.feed(produce, &dump).says(&["skipped 6"]);
    sandbox
        .feed("produce u --producer p", &dump)
        .fails(&["with --json"]);
    sandbox.ok("topic create one");
    sandbox
        .feed("produce one --json", &dump)
        .says(&["stored 6 lines"]);
    for (line, cause) in [
        (r#"{"key":"a"}"#, "missing field `value`"),
        (r#"{"value":"7","unit":"kg"}"#, "unknown field `unit`"),
        (r#"{"value":{"base64":"!"}}"#, "base64"),
    ] {
        let ran = sandbox.feed("produce u --json", line);
        ran.fails(&["line 1: it is not a record", cause]);
    }
}

#[test]
fn fields_may_have_dots_be_pointers_and_be_compound() {
    let sandbox = Sandbox::with_topic(1);
    let line = r#"{"uid":"C\"1","id.orig_h":"10.0.0.1","Records":[{"n":7}]}"#;
    for options in [
        "--key-field id.orig_h --id-field /Records/0/n",
        "--key-field /id.orig_h --key-field uid --id-field uid --id-field Records.0.n",
    ] {
        sandbox
            .feed(&format!("produce t {options}"), line)
            .says(&[]);
    }
    let keys = json!(["10.0.0.1", r#"["10.0.0.1","C\"1"]"#]);
    assert_eq!(column(&sandbox, "t", "key"), keys);
    assert_eq!(column(&sandbox, "t", "id"), json!(["7", r#"["C\"1","7"]"#]));
    let many = format!("produce t{}", " --key-field uid".repeat(9));
    sandbox.feed(&many, line).fails(&["can name 8 fields"]);
}

#[test]
fn dedup_compares_several_fields_or_headers_together() {
    let sandbox = Sandbox::with_topic(1);
    let event = |(source, id): (&'static str, &'static str)| {
        let body = json!({"source": source, "id": id}).to_string();
        Record::new(body)
            .header("ce_source", source)
            .header("ce_id", id)
    };
    let events = [("a", "11"), ("a1", "1"), ("b", "11"), ("a", "11")];
    send(&sandbox, &events.map(event));
    for (name, options) in [
        ("f", "--by-field source --by-field id"),
        ("h", "--by-header ce_source --by-header ce_id"),
        ("m", "--by-field source --by-header ce_id"),
    ] {
        let dedup = format!("dedup t {name} --group {name}");
        let ran = sandbox.run(&format!("{dedup} {options}"));
        ran.says(&["stored 3 records, skipped 1"]);
        sandbox
            .run(&format!("{dedup} --by-header ce_id"))
            .fails(&["with --by-"]);
    }
    let ran = sandbox.run("dedup t u --group g --by-header ce-id");
    ran.fails(&["no header \"ce-id\"; it has ce_source, ce_id"]);
}

#[test]
fn dedup_passes_tombstones_into_a_compacted_copy() {
    let sandbox = Sandbox::new();
    sandbox.ok("topic create t --compact --tombstone-retention 9d");
    let set = |n: u32| {
        Record::new(json!({"lsn": n}).to_string())
            .key("k")
            .id(n.to_string())
    };
    let delete = || Record::tombstone("k");
    send(&sandbox, &[set(1), set(1), delete(), set(2), delete()]);
    for (name, options) in [("f", "--by-field lsn"), ("h", "--by-header id"), ("i", "")] {
        let dedup = || sandbox.run(&format!("dedup t {name} --group {name} {options}"));
        dedup().says(&["stored 4 records, skipped 1"]);
        sandbox.ok(&format!("group reset {name} --to earliest"));
        dedup().says(&["stored 0 records, skipped 5"]);
        let values = json!([r#"{"lsn":1}"#, null, r#"{"lsn":2}"#, null]);
        assert_eq!(column(&sandbox, name, "value"), values);
        let settings = sandbox.broker().describe_topic(name).unwrap().settings;
        assert!(settings.compact && settings.tombstone_retention.as_secs() == 9 * 86_400);
    }
}
