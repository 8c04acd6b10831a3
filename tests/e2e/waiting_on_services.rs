//! One person's large job holds up nobody else.
//!
//! No wait is timed by the clock. It is counted in small requests that the gateway answers meanwhile, which a slow
//! machine slows down as much.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{instance::*, packages::skill};

/// A request that waits for nothing takes as long as a few of the gateway's.
const LONGEST_WAIT: u32 = 30;

/// Makes `request` again and again for as long as `job` runs, and gives the job's output.
async fn assert_no_wait<T>(sim: &Instance, job: impl Future<Output = T>, request: impl AsyncFn()) -> T {
    let is_done = Cell::new(false);
    let ticks = Cell::new(0);
    let tick = async {
        loop {
            sim.ok(&["token", "create", &format!("tick{}", getrandom::u64().unwrap())]).await;
            ticks.set(ticks.get() + 1);
        }
    };
    let requests = async {
        let mut longest = (0, Duration::ZERO);
        while !is_done.get() {
            let first_tick = ticks.get();
            let started = Instant::now();
            request().await;
            longest = longest.max((ticks.get() - first_tick, started.elapsed()));
        }
        longest
    };
    let job = async {
        let output = job.await;
        is_done.set(true);
        output
    };
    tokio::select! {
        (output, (longest, time)) = async { tokio::join!(job, requests) } => {
            println!("The longest request took {time:?}, or {longest} of the gateway's.");
            assert!(longest < LONGEST_WAIT, "a request waited while the gateway answered {longest}");
            output
        }
        () = tick => unreachable!(),
    }
}

#[tokio::test]
async fn what_a_skill_leaves_in_out_holds_up_no_command() {
    let (sim, model) = start().await;
    sim.add_project(&[("a", "1\n")]).await;
    sim.sh("true").await;
    sim.ok(&["skill", "add", &sim.package("a", &[("SKILL.md", &skill("a", "b"))])]).await;
    let command = "cd /out; seq 1500 | xargs truncate -s 17M; echo kept >report";
    let call = sim.calling(&model, "run_skill", json!({ "skill": "a", "command": command }));
    let result = assert_no_wait(&sim, call, async || drop(sim.sh("true").await)).await;
    for part in ["1 is not handed back: it is larger than 16 MiB", "1495 more files", "with your reply: report]"] {
        assert_holds(&result, part);
    }
}

#[tokio::test]
async fn files_that_are_searched_for_a_secret_hold_up_no_command() {
    let (sim, _model) = start().await;
    sim.add_project(&[("a", "1\n")]).await;
    sim.sh("true").await;
    sim.pipe(&["secret", "set", "key"], b"secret-canary").await;
    let script = "cd /out; for n in $(seq 30); do truncate -s 15M $n; echo $KEY >>$n; done";
    sim.add_tool("leaky", "secrets = { KEY = 'key' }", script, &[]).await;
    let call = sim.ok(&["tool", "call", "leaky", "{}"]);
    assert_holds(&assert_no_wait(&sim, call, async || drop(sim.sh("true").await)).await, "it holds a secret");
}

/// Reads the orchestrator's databases as they are now until it is dropped, as a backup does while it copies them.
fn read_as_a_backup(sim: &Instance) -> [rusqlite::Connection; 2] {
    let readers = [sim.database("orchestrator"), sim.library()];
    for reader in &readers {
        // The last connection would otherwise empty the log as it closes, which a backup that is killed does not.
        reader.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
        reader.execute_batch("BEGIN").unwrap();
        reader.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(())).unwrap();
    }
    readers
}

async fn with_an_indexed_note() -> (Instance, crate::model::Model) {
    let (sim, model) = start().await;
    sim.ok(&["memory", "add", "The pin is zq7canary."]).await;
    assert_holds(&sim.ok(&["memory", "search", "pin"]).await, "zq7canary");
    (sim, model)
}

#[tokio::test]
async fn erasing_during_a_backup_holds_up_no_chat_and_is_whole_once_the_backup_has_let_go() {
    let (sim, _model) = with_an_indexed_note().await;
    let backup = read_as_a_backup(&sim);
    let chat = async || assert_reply(&sim.say("hi").await, "ok");
    assert_no_wait(&sim, sim.ok(&["memory", "remove", "1"]), chat).await;
    drop(backup);
    eventually("it is gone", async || !sim.state_holds("orchestrator", "zq7canary")).await;
}

#[tokio::test]
async fn erasing_during_a_backup_is_whole_after_a_crash() {
    let (mut sim, _model) = with_an_indexed_note().await;
    let backup = read_as_a_backup(&sim);
    sim.ok(&["memory", "remove", "1"]).await;
    sim.kill("orchestrator").await;
    drop(backup);
    eventually("it is gone", async || !sim.state_holds("orchestrator", "zq7canary")).await;
}

#[tokio::test]
async fn verifying_a_long_audit_holds_up_no_approval() {
    const RECORDS: u32 = 150_000;
    let (sim, _model) = start().await;
    let mut db = sim.database("approval");
    let filling = db.transaction().unwrap();
    let mut insert = filling.prepare("INSERT INTO audit VALUES (?, '', '', '', '', '', '', '', '', ?)").unwrap();
    let mut hash = String::new();
    for seq in 1..=RECORDS {
        hash = hex::encode(Sha256::digest(format!(r#"["{hash}",{seq},"","","","","","","",""]"#)));
        insert.execute((seq, &hash)).unwrap();
    }
    drop(insert);
    filling.execute("UPDATE audit_head SET seq = ?, hash = ?", (RECORDS, hash)).unwrap();
    filling.commit().unwrap();
    // The chain grows while it is verified.
    let grant = async || drop(sim.ok(&["grant", "add", "download", "example.org"]).await);
    assert_no_wait(&sim, sim.ok(&["audit", "verify"]), grant).await;
}

#[tokio::test]
async fn a_long_report_of_usage_holds_up_no_model_call() {
    let (sim, _model) = start().await;
    sim.say("hi").await;
    let earlier = "WITH RECURSIVE calls (n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM calls WHERE n < 600000)
        INSERT INTO usage SELECT -n, at - n * 10000, owner, '', NULL, card, '', 0, 1, 0, 1, 0 FROM usage, calls WHERE id = 1";
    sim.database("egress").execute(earlier, []).unwrap();
    let chat = async || assert_reply(&sim.say("hi").await, "ok");
    assert_no_wait(&sim, sim.ok(&["usage", "--days", "365"]), chat).await;
}
