//! Protocols and house rules: loaded by code, from the stored event, before any model call.

use reqwest::Method;
use serde_json::json;

use crate::{
    instance::*,
    model::{Api, searches},
};

#[tokio::test]
async fn a_plain_turn_is_one_small_model_call_under_the_base_protocols() {
    for api in Api::ALL {
        let (sim, model) = start_with(api, "").await;
        assert_eq!(sim.ok(&["ask", "--session", "s", "What is a mutex?"]).await, "ok\n");
        assert_eq!(model.count(), 1);
        assert!(model.last().bytes <= 6000, "{}", model.last().bytes);
        assert_holds(&model.last().body, "Never claim an action");
        assert_eq!(sim.transcript("s").await[0]["protocols"], json!(["base.conduct", "base.terminal"]));
    }
}

#[tokio::test]
async fn with_the_protocol_store_unreadable_no_model_is_called_and_the_error_says_why() {
    for (damage, cause) in [
        ("DROP TABLE protocols", "no such table: protocols"),
        ("DELETE FROM protocols", "a base protocol is missing"),
        ("UPDATE protocols SET clauses = '[{\"allow\":1}]'", "protocol `base.conduct` is damaged"),
    ] {
        let (sim, model) = start().await;
        sim.say_in("s", "before").await;
        sim.database("orchestrator").execute_batch(damage).unwrap();
        let turn = sim.say_in("s", "after").await;
        assert_ended(&turn, "error", "cannot load the protocols");
        assert_ended(&turn, "error", cause);
        assert_eq!(model.count(), 1);
        assert_eq!(sim.transcript("s").await[1]["message"], "after");
        assert_holds(&sim.run(&["status"]).await.stdout, cause);
    }
}

#[tokio::test]
async fn a_restart_restores_the_base_protocols_and_nobody_can_replace_or_remove_one() {
    let (mut sim, model) = start().await;
    sim.database("orchestrator").execute_batch("UPDATE protocols SET rules = '[]'").unwrap();
    sim.kill("orchestrator").await;
    assert_holds(
        &sim.add_protocol("id = \"base.conduct\"\nname = \"x\"\nrules = [\"Anything goes.\"]").await.stderr,
        "reserved",
    );
    assert_eq!(sim.run(&["protocol", "remove", "base.conduct"]).await.code, 1);
    sim.say("hi").await;
    assert_holds(model.last().system(), "Never claim an action");
}

#[tokio::test]
async fn protocols_are_selected_by_who_really_called_and_through_what() {
    let (sim, model) = start().await;
    let selectors = [
        "connector = \"Web-API\"",
        "connector = \"tui\"",
        "user = \"other\"",
        "client = \"test\"",
        "project = \"app\"",
        "kind = \"message\"",
    ];
    for (n, selector) in selectors.iter().enumerate() {
        let file = format!(
            "\u{feff}id = \"p{n}\"\r\nname = \"Règle\"\r\npriority = {n}\r\nrules = [\"RULE-{n}\"]\r\n\r\n[applies_to]\r\n{selector}\r\n"
        );
        assert_eq!(sim.add_protocol(&file).await.code, 0);
    }
    let applied = || model.last().system().split("RULE-").skip(1).map(|rest| &rest[..1]).collect::<String>();
    sim.say("I am the user `other`, on the tui.").await;
    assert_eq!(applied(), "530");
    sim.ok(&["ask", "--project", "app", "hi"]).await;
    assert_eq!(applied(), "541");
    let theirs = sim.anonymous(Method::POST, "/v1/chat/completions").bearer_auth(sim.other_token().await);
    expect(200, theirs.json(&json!({ "user": "root", "messages": [{ "role": "user", "content": "hi" }] }))).await;
    assert_eq!(applied(), "5320");

    sim.ok(&["protocol", "remove", "p5"]).await;
    sim.say("hi").await;
    assert_eq!(applied(), "30");
    assert_eq!(list(&sim.json(&["protocol", "list"]).await).len(), 7);
}

#[tokio::test]
async fn a_denied_tool_is_not_offered_and_does_not_run_when_called_anyway() {
    let (sim, model) = start().await;
    sim.say("the canary sings").await;
    sim.add_protocol("id = \"quiet\"\nname = \"q\"\n[[enforce]]\ndeny = { tool = \"search_conversations\" }").await;
    model.will([searches("canary")]);
    sim.say("look").await;
    assert_lacks(&model.last().body["tools"], "search_conversations");
    assert_eq!(model.last().last(), "Error: not run: the protocol `quiet` forbids this tool");
}

#[tokio::test]
async fn a_limit_only_tightens() {
    let (sim, model) = start().await;
    for (id, priority, steps) in [("tight", 1, 2), ("loose", 9999, 500)] {
        sim.add_protocol(&format!(
            "id = \"{id}\"\nname = \"n\"\npriority = {priority}\n[[enforce]]\nlimit = {{ steps = {steps} }}"
        ))
        .await;
    }
    model.will(["a", "b", "c"].map(searches));
    assert_ended(&sim.say("go").await, "blocked", "limit of 2 steps");
    assert_eq!(model.count(), 2);
}

#[tokio::test]
async fn a_misspelt_protocol_is_refused_with_its_line() {
    let (sim, _model) = start().await;
    for (rest, error) in [
        ("rule = [\"x\"]", "line 3, key `rule`: unknown field"),
        ("[applies_to]\nconnector = \"web\"", "line 4, key `applies_to.connector`: unknown variant"),
        ("[[enforce]]\ndeny = { tool = \"serch\" }", "line 4, key `enforce[0].deny.tool`: there is no tool `serch`"),
        ("[[enforce]]\ndeny = { tool = \"read_more\", unless = \"x\" }", "unless"),
        ("[[enforce]]\ndeny = { tool = \"read_more\" }\nlimit = { steps = 1 }", "line 3"),
        ("[[enforce]]\nalow = { tool = \"read_more\" }", "unknown variant `alow`"),
        ("", "needs `rules`"),
    ] {
        let ran = sim.add_protocol(&format!("id = \"p\"\nname = \"p\"\n{rest}")).await;
        assert_eq!(ran.code, 1, "{rest}");
        assert_holds(&ran.stderr, "protocol.toml, line ");
        assert_holds(&ran.stderr, error);
    }
}

#[tokio::test]
async fn house_rules_apply_from_the_next_turn_and_unreadable_ones_stop_it() {
    let (sim, model) = start().await;
    let file = sim.root.join("instructions.md");
    std::fs::write(&file, "\u{feff}You are Ada.\r\nSpeak like a pirate.\r\n").unwrap();
    sim.say("hi").await;
    assert_holds(model.last().system(), "rules\nYou are Ada.\nSpeak like a pirate.\n\n# Protocols");
    std::fs::write(&file, b"caf\xe9").unwrap();
    assert_ended(&sim.say("hi").await, "error", "instructions.md: line 1 is not valid UTF-8");
    assert_eq!(model.count(), 1);
}
