//! One person's large job on their memory holds up nobody else. No test here reads a clock.

use std::fmt::Write;

use fastrand::Rng;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    instance::*,
    model::{Model, calls, searches},
    project::*,
};

fn sentence(rng: &mut Rng) -> String {
    (0..12).fold(String::new(), |words, _| format!("{words}w{}x ", rng.u32(..30_000))) + "zzcanary.\n"
}

/// Stores so many conversations of one turn, and has them indexed.
async fn add_conversations(sim: &Instance, count: u32) {
    sim.say("the first").await;
    let mut rng = Rng::with_seed(1);
    let mut script = "PRAGMA secure_delete = ON; BEGIN;".to_owned();
    for n in 0..count {
        let _ = write!(
            script,
            "INSERT INTO sessions (id, owner, title, updated_at) SELECT 's{n}', owner, '', {n} FROM events
               WHERE seq = (SELECT max(seq) FROM events);
             INSERT INTO events (id, session, owner, connector, kind, received_at, status, instructions, message, outcome)
               SELECT 'e{n}', id, owner, 'tui', 'message', 0, 'completed', '', '{}', '{}' FROM sessions WHERE id = 's{n}';",
            sentence(&mut rng),
            sentence(&mut rng)
        );
    }
    script += "UPDATE events SET admitted = 1 WHERE admitted IS NULL; COMMIT";
    sim.database("orchestrator").execute_batch(&script).unwrap();
    assert_holds(&sim.get("/api/memory/search?query=zzcanary").await, "zzcanary");
}

/// How many bytes the orchestrator has read and written so far, which the speed of the machine does not change much.
fn bytes_moved(sim: &Instance) -> u64 {
    let counts = std::fs::read_to_string(format!("/proc/{}/io", sim.pid("orchestrator"))).unwrap();
    counts.lines().take(2).map(|line| line.split_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
}

fn in_library(sim: &Instance, from: &str) -> u32 {
    sim.library().query_row(&format!("SELECT count(*) FROM {from}"), [], |row| row.get(0)).unwrap()
}

/// Another person, who has a note.
async fn other_person(sim: &Instance) -> String {
    let token = sim.other_token().await;
    let note = sim.anonymous(Method::POST, "/api/memory/notes").bearer_auth(&token);
    expect(201, note.json(&json!({ "text": "They keep bees." }))).await;
    expect(200, sim.anonymous(Method::GET, "/api/memory/search?query=bees").bearer_auth(&token)).await;
    token
}

async fn turn_that_searches(sim: &Instance, model: &Model, token: &str) {
    model.will([searches("bees")]);
    expect(200, sim.anonymous(Method::POST, "/api/chat/events").bearer_auth(token).json(&json!({ "text": "look" })))
        .await;
    assert_holds(model.last().last(), "They keep bees.");
}

#[tokio::test]
async fn erasing_ten_times_as_many_conversations_costs_about_ten_times_as_much() {
    let mut costs = Vec::new();
    for count in [1000, 10_000] {
        let (sim, _model) = start().await;
        add_conversations(&sim, count).await;
        let before = bytes_moved(&sim);
        expect(204, sim.request(Method::DELETE, "/api/memory")).await;
        costs.push(bytes_moved(&sim) - before);
        assert!(!sim.state_holds("orchestrator", "zcanari") && !sim.state_holds("orchestrator", "zzcanary"));
    }
    assert!(costs[1] < costs[0] * 25, "{costs:?}");
}

#[tokio::test]
async fn a_turn_that_searches_ends_while_another_persons_conversations_are_being_erased() {
    let (sim, model) = start().await;
    let other = other_person(&sim).await;
    add_conversations(&sim, 5000).await;
    let meanwhile = async {
        eventually("they are deleted", async || sim.count("orchestrator", "sessions") == 0).await;
        turn_that_searches(&sim, &model, &other).await;
        in_library(&sim, "chunks")
    };
    let (_, left) = tokio::join!(expect(204, sim.request(Method::DELETE, "/api/memory")), meanwhile);
    assert!(left > 100, "{left}");
}

fn long_text(bytes: usize) -> String {
    let mut rng = Rng::with_seed(2);
    let mut text = String::new();
    while text.len() < bytes {
        text += &sentence(&mut rng);
    }
    text
}

async fn put(sim: &Instance, text: &str) -> Value {
    expect(200, sim.request(Method::PUT, "/api/knowledge?source=long.txt").body(text.to_owned())).await
}

#[tokio::test]
async fn a_turn_that_searches_ends_while_a_long_document_is_being_added_or_replaced() {
    let (sim, model) = start().await;
    let other = other_person(&sim).await;
    let text = long_text(6 << 20);
    let log = sim.database_file("orchestrator").with_file_name("library.sqlite-wal");
    let meanwhile = async {
        eventually("it is being written", async || log.metadata().unwrap().len() > 1 << 20).await;
        turn_that_searches(&sim, &model, &other).await;
        let own = sim.get("/api/memory/search?query=zzcanary").await;
        (in_library(&sim, "records WHERE origin = 'document'"), own["hits"].clone())
    };
    assert_eq!(tokio::join!(put(&sim, &text), meanwhile).1, (0, json!([])));

    let export = sim.ok(&["memory", "export"]).await;
    assert!(serde_json::from_str::<Value>(&export).unwrap()["document"]["text"] == text);
    let record =
        sim.library().query_row("SELECT id FROM records WHERE origin = 'document'", [], |row| row.get::<_, u32>(0));
    model.will([calls("read_more", json!({ "id": format!("m{}", record.unwrap()), "offset": 5_000_001 }))]);
    sim.say("read on").await;
    assert!(model.last().last().starts_with(&text[5_000_001..5_010_000]));

    let all = in_library(&sim, "chunks");
    let meanwhile = async {
        eventually("it is being wiped", async || in_library(&sim, "chunks") < all).await;
        turn_that_searches(&sim, &model, &other).await;
        in_library(&sim, "chunks")
    };
    assert!(tokio::join!(put(&sim, "short"), meanwhile).1 > 100);
    assert!(!sim.state_holds("orchestrator", "zcanari"));
}

#[tokio::test]
async fn a_document_that_a_crash_cuts_short_leaves_its_earlier_text_and_nothing_else() {
    let (mut sim, _model) = start().await;
    let file = sim.source().join("long.txt");
    write_files(&sim.source(), &[("long.txt", "The earlier text.")]);
    sim.ok(&["knowledge", "add", path(&file)]).await;
    std::fs::write(&file, long_text(6 << 20)).unwrap();
    let _adding = sim.command(&["knowledge", "add", path(&file)]).spawn().unwrap();
    eventually("a part is written", async || in_library(&sim, "chunks") > 1000).await;
    sim.kill_all().await;
    sim.up().await;
    assert_holds(&sim.ok(&["memory", "search", "earlier zzcanary"]).await, "The earlier text.");
    eventually("the part is wiped", async || in_library(&sim, "chunks") == 1).await;
}
