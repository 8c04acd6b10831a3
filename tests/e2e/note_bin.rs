//! What a model deletes or overwrites can be restored and is audited, and a turn changes only what it may read.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    browser::Browser,
    instance::*,
    model::{Answer, Model, calls, says, searches},
    phone::ME,
    telegram::{in_group, is_idle, paired},
};

fn deletes(ids: impl IntoIterator<Item = u32>) -> Answer {
    let mut arguments = ids.into_iter().map(|id| json!({ "action": "delete", "id": id }));
    let first = calls("note", arguments.next().unwrap());
    arguments.fold(first, |answer, next| answer.and_calls("note", next))
}

fn overwrites(id: u32, text: &str) -> Answer {
    calls("note", json!({ "action": "edit", "id": id, "text": text }))
}

async fn add(sim: &Instance, text: &str) {
    expect(201, sim.request(Method::POST, "/api/memory/notes").json(&json!({ "text": text }))).await;
}

async fn add_todos(sim: &Instance, title: &str, count: u32) {
    add(sim, &(1..=count).fold(title.to_owned(), |list, n| format!("{list}\n- [ ] Todo {n}"))).await;
}

async fn has(sim: &Instance, model: &Model, answer: Answer) {
    model.will([answer]);
    sim.say("do so").await;
}

/// Sends a message whose turn must come to wait for approval, and gives its event's id.
async fn parks(sim: &Instance) -> String {
    text(&expect(202, sim.post(&json!({ "text": "tidy up" }))).await["eventId"]).into()
}

fn audited(sim: &Instance) -> u32 {
    sim.count("approval", "audit WHERE kind = 'note'")
}

#[tokio::test]
async fn what_a_model_deletes_or_overwrites_is_audited_and_can_be_restored_for_30_days() {
    let (sim, model) = start().await;
    add(&sim, "They keep bees.").await;
    add(&sim, "Trip\n- [ ] Book\n  - [x] Train\n- [ ] Pack").await;
    let before = sim.ok(&["memory", "list"]).await;
    for answer in [overwrites(1, "They keep ants."), overwrites(5, "Rest"), deletes([3]), deletes([2, 1])] {
        has(&sim, &model, answer).await;
    }
    assert_eq!((sim.json(&["memory", "list"]).await, audited(&sim)), (json!([]), 5));
    assert!(!sim.state_holds("approval", "bees"));
    let bin = sim.ok(&["memory", "bin"]).await;
    assert_holds(&bin, "    - [ ] Book (#3)\n      - [x] Train (#4)\n");
    assert_holds(&sim.run(&["memory", "restore", "1"]).await.stderr, "first restore the entry that deleted it");
    let other = sim.other_token().await;
    expect(404, sim.anonymous(Method::POST, "/api/memory/bin/5/restore").bearer_auth(&other)).await;
    expect(404, sim.anonymous(Method::DELETE, "/api/memory/bin/5").bearer_auth(&other)).await;
    assert_eq!(sim.ok(&["memory", "restore", "--all"]).await, before);
    assert_holds(&sim.ok(&["memory", "search", "train"]).await, "[x] Train");

    // What the restore has replaced is kept too.
    assert_holds(&sim.ok(&["memory", "bin"]).await, "They keep ants.");
    let age = |days: u64| {
        sim.database("orchestrator").execute_batch(&format!("UPDATE bin SET at = at - {}", days * 86_400_000)).unwrap()
    };
    age(29);
    assert_eq!(list(&sim.json(&["memory", "bin"]).await).len(), 2);
    age(2);
    assert_eq!(sim.json(&["memory", "bin"]).await, json!([]));
    sim.ok(&["reload"]).await;
    eventually("they are deleted", async || sim.count("orchestrator", "binned_notes") == 0).await;
}

#[tokio::test]
async fn an_item_whose_checklist_is_in_the_bin_comes_back_on_its_own() {
    let (sim, model) = start().await;
    add(&sim, "Trip\n- [ ] Book\n  - [x] Train").await;
    has(&sim, &model, deletes([2, 1])).await;
    sim.ok(&["memory", "restore", "1"]).await;
    sim.ok(&["memory", "restore", "2"]).await;
    assert_eq!(sim.ok(&["memory", "list"]).await, "- Trip (#1)\n- [ ] Book (#2)\n  - [x] Train (#3)\n");
}

#[tokio::test]
async fn what_a_person_erases_takes_its_versions_in_the_bin_along() {
    let (sim, model) = start().await;
    for note in ["zzfirst\n- [ ] zzitem\n  - [ ] zzdeep", "zzsecond", "zzthird"] {
        add(&sim, note).await;
    }
    for answer in [overwrites(3, "a"), deletes([2]), overwrites(1, "b"), overwrites(4, "c"), deletes([4, 5])] {
        has(&sim, &model, answer).await;
    }
    for (command, words) in [
        (&["memory", "remove", "1", "--erase-conversations"][..], &["zzfirst", "zzitem", "zzdeep"][..]),
        (&["memory", "discard", "5", "--erase-conversations"], &["zzsecond"]),
        (&["memory", "erase", "--yes"], &["zzthird"]),
    ] {
        assert_holds(&sim.ok(&["memory", "bin"]).await, words[0]);
        sim.ok(command).await;
        let bin = sim.ok(&["memory", "bin"]).await;
        words.iter().for_each(|word| assert_lacks(&bin, word));
        assert!(!sim.state_holds("orchestrator", words[0]), "{words:?}");
    }
}

#[tokio::test]
async fn one_reply_that_deletes_200_notes_asks_once_before_any_is_gone() {
    let (sim, model) = start().await;
    add_todos(&sim, "", 200).await;
    for (answer, left) in [("deny", 200), ("approve", 0)] {
        model.will([deletes(1..=200)]);
        let event = parks(&sim).await;
        assert_eq!(sim.count("orchestrator", "notes"), 200);
        let prompt = sim.prompt().await;
        assert!(prompt.contains("200 notes") && prompt.contains("Delete #200: Todo 200"), "{prompt}");
        sim.answer(&[answer]).await;
        let turn = sim.end_of(&event).await;
        assert_eq!(
            (list(&turn["receipt"]["approvals"]).len(), sim.count("orchestrator", "notes")),
            (1, left),
            "{turn}"
        );
    }
    assert_eq!((sim.count("approval", "requests"), audited(&sim)), (2, 200));
    sim.ok(&["memory", "restore", "--all"]).await;
    assert_eq!(sim.count("orchestrator", "notes"), 200);
}

#[tokio::test]
async fn a_checklists_items_and_all_replies_of_a_turn_count() {
    let (sim, model) = start().await;
    add_todos(&sim, "", 30).await;
    add_todos(&sim, "List", 10).await;
    let splits = || (1..=14).map(|id| if id % 2 == 0 { deletes([id]) } else { overwrites(id, "x") }).collect();
    for (answers, done) in [(vec![deletes([31])], 0), (splits(), 10)] {
        model.will(answers);
        let event = parks(&sim).await;
        sim.answer(&["deny"]).await;
        sim.end_of(&event).await;
        assert_eq!(audited(&sim), done);
    }
    assert_eq!(sim.count("approval", "requests"), 2);
}

#[tokio::test]
async fn a_change_is_made_and_audited_once_across_a_crash() {
    let (mut sim, model) = start().await;
    add(&sim, "once").await;
    let refuse = "CREATE TRIGGER broken BEFORE INSERT ON audit BEGIN SELECT raise(FAIL, 'the disk is full'); END";
    sim.database("approval").execute_batch(refuse).unwrap();
    model.will([deletes([1])]);
    let event = text(&sim.say("forget it").await["eventId"]).to_owned();
    sim.kill_all().await;
    sim.database("approval").execute_batch("DROP TRIGGER broken").unwrap();
    sim.up().await;
    eventually("it is audited", async || audited(&sim) == 1).await;

    sim.kill_all().await;
    // As the journal stands if the service dies between the change and its result.
    let undo = "DELETE FROM steps WHERE place > (SELECT place FROM steps WHERE step LIKE '{\"calling%'); UPDATE events SET status = NULL";
    sim.database("orchestrator").execute_batch(undo).unwrap();
    sim.up().await;
    sim.end_of(&event).await;
    assert_holds(model.last().last(), "Done.");
    assert_eq!((audited(&sim), sim.count("orchestrator", "bin")), (1, 1));
}

#[tokio::test]
async fn a_turn_in_a_group_changes_no_private_note_and_adds_none() {
    let (sim, model, phone) = paired("").await;
    add(&sim, "One\n- [ ] Two\n- [ ] Three").await;
    let before = sim.ok(&["memory", "list"]).await;
    let attempts = [
        json!({ "action": "add", "text": "From the group (#3)" }),
        json!({ "action": "tick", "id": 3 }),
        json!({ "action": "add", "id": 1, "text": "- [ ] Four" }),
        json!({ "action": "delete", "id": 2 }),
        json!({ "action": "edit", "id": 4, "text": "Only for the group" }),
    ];
    model.will([overwrites(3, "x")].into_iter().chain(attempts.map(|arguments| calls("note", arguments))));
    phone.send(in_group(ME, "@test_bot change note 3"));
    phone.shows(-100, "ok").await;
    is_idle(&sim).await;
    let after = sim.ok(&["memory", "list"]).await;
    assert!(after.starts_with(&format!("{before}\nconversation:")) && after.ends_with("the group (#4)\n"), "{after}");
    sim.say("hello").await;
    assert_lacks(model.last().system(), "the group");
}

#[tokio::test]
async fn what_was_said_in_private_in_a_groups_conversation_does_not_reach_the_group() {
    let (sim, model, phone) = paired("").await;
    phone.send(in_group(ME, "@test_bot hello"));
    phone.shows(-100, "ok").await;
    let session = text(&sim.json(&["session", "list"]).await[0]["name"]).to_owned();
    model.will([says("Your PIN is a canary."), says("second")]);
    sim.say_in(&session, "what is my PIN?").await;
    phone.send(in_group(ME, "@test_bot and now?"));
    phone.shows(-100, "second").await;
    assert_lacks(&model.last().body, "canary");
}

#[tokio::test]
async fn behind_a_protocol_a_turn_changes_the_notes_that_its_search_has_shown() {
    let (sim, model) = start().await;
    add(&sim, "They keep bees.").await;
    add(&sim, "They like tea.").await;
    sim.enforce("ask = { tool = 'search_memory' }").await;
    model.will([searches("bees"), deletes([1, 2])]);
    let event = parks(&sim).await;
    sim.answer(&["approve"]).await;
    sim.end_of(&event).await;
    assert_eq!(sim.ok(&["memory", "list"]).await, "- They like tea. (#2)\n");
}

#[tokio::test]
async fn the_page_restores_a_note_and_offers_to_erase_the_copies_of_one() {
    let (sim, model) = start().await;
    add(&sim, "They keep bees.").await;
    has(&sim, &model, deletes([1])).await;
    sim.say("I keep bees, you know").await;
    sim.keep_port();
    let browser = Browser::start().await;
    browser.open(&sim.link().await).await;
    browser.shows("What can I do for you?").await;
    browser.run("window.confirm = () => true; location.hash = '#/memory'").await;
    browser.click("Restore").await;
    browser.click("Delete").await;
    browser.click("Erase this conversation").await;
    let sessions = async || -> Value { sim.get("/api/chat/sessions").await["sessions"].clone() };
    eventually("it is erased", async || list(&sessions().await).len() == 1).await;
    assert_eq!(browser.complaints().await, [""; 0]);
}
