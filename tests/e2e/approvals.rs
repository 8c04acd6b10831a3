//! Prompts, answers, grants and the audit.

use crate::{instance::*, project::*};

#[tokio::test]
async fn a_prompt_shows_the_whole_diff_as_text_whatever_the_project_says() {
    let sim = with_project("").await;
    sim.sh(r"printf '\033[2Jsly\342\200\256\r\n' >a; echo '* -diff' >.gitattributes; head -c 99 /dev/zero >blob; printf 'echo hidden by one byte\n#\0\n' >script; ln -s /etc/passwd link; touch 'x
Land 0 files'").await;
    let id = sim.propose("main").await;
    let shown = sim.ok(&["approval", "show", &id]).await;
    for part in [
        "-1\n+\\u001b[2Jsly\\u202e␍\n",
        "symbolic link link",
        "x\\u000aLand 0 files",
        "+echo hidden by one byte\n+#\\u0000",
        "Land 6 files (+5 -1, 1 binary and not shown) in app",
    ] {
        assert_holds(&shown, part);
    }
    assert_eq!(sim.pending().await[0]["action"]["kind"], "land");
}

#[tokio::test]
async fn a_terminal_shows_the_prompt_in_place_and_takes_the_answer() {
    let sim = with_project("").await;
    sim.sh("echo 2 >a").await;
    let mut terminal = sim.terminal("project land app");
    assert_holds(&terminal.shows("Allow?").await, "+2");
    terminal.types("yes please, but").await;
    terminal.shows("Allow?").await;
    terminal.types("N too risky").await;
    terminal.shows("nothing landed: it was denied: too risky").await;
    assert_eq!(sim.landed().await, "");

    let mut terminal = sim.terminal("project land app");
    terminal.shows("Allow?").await;
    sim.answer(&["approve"]).await;
    assert_holds(&terminal.shows("Landed 1 file").await, "no longer asked here");
}

#[tokio::test]
async fn always_makes_a_visible_grant_for_that_project_until_it_is_revoked() {
    let sim = with_project("").await;
    sim.ok(&["project", "add", path(&sim.source()), "--slug", "other"]).await;
    sim.sh("echo 2 >a").await;
    let landing = sim.start_landing();
    sim.answer(&["approve", "--always"]).await;
    ended(landing).await;
    let grants = sim.json(&["grant", "list"]).await;
    assert_eq!((list(&grants).len(), text(&grants[0]["scope"])), (1, "land any change in app"));

    sim.sh("echo 3 >a").await;
    assert_eq!(sim.json(&["project", "land", "app", "--no-wait"]).await["status"], "landed");
    sim.ok(&["exec", "--project", "other", "--", "touch", "b"]).await;
    assert_eq!(sim.json(&["project", "land", "other", "--no-wait"]).await["status"], "awaitingApproval");

    sim.ok(&["grant", "revoke", &grants[0]["id"].to_string()]).await;
    sim.sh("echo 4 >a").await;
    sim.propose("main").await;
    assert_holds(&sim.landed().await, "+3");
}

#[tokio::test]
async fn a_grant_for_a_session_or_a_time_goes_no_further() {
    let sim = with_project("").await;
    sim.sh("echo 2 >a").await;
    let landing = sim.start_landing();
    sim.answer(&["approve", "--session"]).await;
    ended(landing).await;
    sim.sh("echo 3 >a").await;
    assert_holds(&sim.ok(&["project", "land", "app"]).await, "Landed");
    sim.sh("echo 4 >a").await;
    sim.terminal("project land app").shows("Allow?").await;

    assert_holds(
        &sim.ok(&["grant", "add", "download", "Example.org", "--for", "2s"]).await,
        "example.org in any project",
    );
    eventually("it ends", async || !sim.ok(&["grant", "list"]).await.contains("example.org")).await;
    for bad in [&["download", "*.example.org"][..], &["download", "a.example", "--for", "0s"], &["land"]] {
        assert_eq!(sim.run(&[&["grant", "add"], bad].concat()).await.code, 2);
    }
}

#[tokio::test]
async fn nobody_answers_and_the_services_restart_so_it_expires_as_denied() {
    let mut sim = with_project("approval.expire_seconds = 3").await;
    sim.sh("echo 2 >a").await;
    let id = sim.propose("main").await;
    sim.kill_all().await;
    sim.up().await;
    eventually("the expiry is audited", async || sim.count("approval", "audit WHERE event = 'expired'") == 1).await;
    assert_holds(&sim.run(&["approval", "approve", &id]).await.stderr, "it expired, which counts as denied");
    eventually("the landing ends", async || sim.count("sandbox", "proposals") == 0).await;
    assert_eq!((sim.landed().await, sim.pending().await), (String::new(), Vec::new()));
}

#[tokio::test]
async fn the_audit_tells_what_happened_and_the_log_has_its_chain_without_the_content() {
    let sim = with_project("").await;
    sim.sh("echo canary >a").await;
    sim.land("main").await;
    let records = sim.json(&["audit", "list"]).await;
    let told: Vec<_> = list(&records).iter().map(|record| text(&record["event"])).collect();
    assert_eq!(told, ["asked", "approved", "used"]);
    assert_eq!(records[1]["actor"], records[1]["owner"]);
    let head = sim.json(&["audit", "verify"]).await;
    assert_eq!(head["hash"], records[2]["hash"]);
    for part in [&head["hash"], &records[0]["digest"], &records[0]["subject"]] {
        assert_holds(&sim.log(), text(part));
    }
    assert!(!sim.log().contains("canary") && !sim.log().contains("Land 1 file"));
    sim.ok(&["audit", "verify", "--head", text(&records[1]["hash"])]).await;
    assert_holds(&sim.run(&["audit", "verify", "--head", &"a".repeat(64)]).await.stderr, "no record has the hash");
}

#[tokio::test]
async fn editing_or_removing_any_audit_row_makes_verify_fail() {
    let sim = with_project("").await;
    sim.ok(&["grant", "add", "download", "a.example", "b.example", "c.example"]).await;
    let db = sim.database("approval");
    db.execute_batch("CREATE TEMP TABLE whole AS SELECT * FROM audit").unwrap();
    let columns = ["at", "event", "subject", "kind", "summary", "owner", "actor", "digest", "hash"];
    let edits =
        columns.map(|column| (format!("UPDATE audit SET {column} = 'x' WHERE seq = 2"), "record 2 was changed"));
    let removals =
        [("seq = 1", "record 1 is missing"), ("seq = 3", "its records end at 2"), ("1", "its records end at 0")];
    for (change, error) in
        edits.into_iter().chain(removals.map(|(rows, error)| (format!("DELETE FROM audit WHERE {rows}"), error)))
    {
        db.execute_batch(&change).unwrap();
        let ran = sim.run(&["audit", "verify"]).await;
        assert!(ran.code == 1 && ran.stderr.contains(error), "{change}: {ran:?}");
        db.execute_batch("DELETE FROM audit; INSERT INTO audit SELECT * FROM whole").unwrap();
    }
    sim.ok(&["audit", "verify"]).await;

    // New records do not heal the gap.
    db.execute_batch("DELETE FROM audit WHERE seq = 3").unwrap();
    sim.ok(&["grant", "add", "download", "d.example"]).await;
    assert_holds(&sim.run(&["audit", "verify"]).await.stderr, "record 3 is missing");
}

#[tokio::test]
async fn grants_go_with_their_project() {
    let sim = with_project("").await;
    sim.ok(&["grant", "add", "land", "--project", "app"]).await;
    sim.ok(&["grant", "add", "download", "a.example", "--project", "app"]).await;
    sim.ok(&["grant", "add", "download", "b.example"]).await;
    sim.ok(&["project", "remove", "app"]).await;
    let grants = sim.json(&["grant", "list"]).await;
    assert_eq!((list(&grants).len(), text(&grants[0]["scope"])), (1, "download from b.example in any project"));
}
