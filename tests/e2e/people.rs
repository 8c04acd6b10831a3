//! People, and the projects that they share.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    github::*,
    hub::*,
    instance::*,
    model::says,
    phone::*,
    worker::{Role::*, runs},
};

#[tokio::test]
async fn a_member_works_in_a_shared_project_with_their_own_token_and_grants_only() {
    let phone = Phone::start().await;
    let (sim, team, hub) = connected(&phone.config()).await;
    sim.ok(&["project", "add", &hub.app()]).await;
    sim.ok(&["user", "add", "other", "--telegram", "5"]).await;
    phone.connect(&sim).await;
    let other = sim.other_token().await;
    assert_holds(&sim.about_app(&other).await["receipt"], "delegate");
    assert!(team.asked(Triage).is_empty());

    sim.ok(&["project", "share", "app", "other"]).await;
    sim.ok(&["grant", "add", "publish", "--project", "app", "--even-untrusted"]).await;
    let before = hub.count(" owner");
    will_fix(&team, "echo 2 >a", pull_request());
    assert_holds(&sim.about_app(&other).await["text"], "sim-one github login");

    sim.pipe(&["github", "login", "--user", "other"], GUEST_TOKEN.as_bytes()).await;
    will_fix(&team, "echo 2 >a", pull_request());
    phone.send(from(5, "/project APP"));
    phone.send(from(5, "fix it"));
    phone.press(5, &phone.shows(5, "Open a draft").await, 0);
    phone.shows(5, "/pull/101").await;
    assert_eq!(hub.state().issues[&101]["user"]["login"], "guest");
    assert_eq!(hub.count(" owner"), before);

    sim.ok(&["project", "unshare", "app", "other"]).await;
    let asked = team.asked(Triage).len();
    sim.about_app(&other).await;
    assert_eq!(team.asked(Triage).len(), asked);
}

#[tokio::test]
async fn a_person_has_one_memory_and_their_own_time_zone_until_they_are_removed() {
    let phone = Phone::start().await;
    let (sim, model) = start_with(crate::model::Api::Chat, &format!("# Kept.\n{}", phone.config())).await;
    sim.ok(&["user", "add", "other", "--tz", "asia/tokyo"]).await;
    assert_holds(&sim.run(&["user", "set", "other", "--tz", "Mars"]).await.stderr, "no time zone");
    assert_holds(&sim.ok(&["user", "list"]).await, "Asia/Tokyo");
    phone.connect(&sim).await;
    phone.pair(5, &sim.json(&["telegram", "pair", "--user", "other"]).await).await;
    let token = sim.other_token().await;
    let as_other = |method, route| sim.anonymous(method, route).bearer_auth(&token);
    expect(201, as_other(Method::POST, "/api/memory/notes").json(&json!({ "text": "They keep bees." }))).await;
    phone.send(from(5, "hello"));
    phone.shows(5, "ok").await;
    assert_holds(model.last().system(), "They keep bees.");

    let daily = json!({ "name": "daily", "text": "x", "cron": "0 9 * * *" });
    assert_holds(&expect(201, as_other(Method::POST, "/api/schedules").json(&daily)).await["next"], "T00:00:00Z");
    assert_eq!(sim.get("/api/schedules").await, json!([]));
    expect(404, sim.request(Method::POST, "/api/schedules/daily/runs")).await;
    sim.ok(&["user", "set", "other", "--tz", "Asia/Kolkata"]).await;
    eventually("it follows", async || {
        text(&expect(200, as_other(Method::GET, "/api/schedules")).await[0]["next"]).ends_with("T03:30:00Z")
    })
    .await;

    sim.ok(&["user", "remove", "other"]).await;
    expect(401, as_other(Method::GET, "/api/schedules")).await;
    phone.send(from(5, "still there?"));
    phone.is_read().await;
    assert_eq!(
        (
            sim.count("orchestrator", "events"),
            sim.count("gateway", "inbox"),
            sim.count("orchestrator", "schedules WHERE paused")
        ),
        (1, 2, 1)
    );
    assert_holds(&std::fs::read_to_string(sim.root.join("config.toml")).unwrap(), "# Kept.");
}

#[tokio::test]
async fn a_members_draft_is_their_own_and_lands_only_when_the_owner_says_yes() {
    let (sim, team, _hub) = following().await;
    sim.ok(&["user", "add", "other"]).await;
    sim.ok(&["project", "share", "app", "other"]).await;
    sim.ok(&["grant", "add", "land", "--project", "app"]).await;
    team.will(Implementer, [runs("echo 2 >a; echo planted >~/note")]);
    sim.about_app(&sim.other_token().await).await;
    assert_holds(&sim.prompt().await, "task-1, by other");
    sim.answer(&["deny"]).await;
    eventually("the turn ends", async || sim.count("orchestrator", "events WHERE status IS NULL") == 0).await;
    team.will(Implementer, [runs("cat ~/note")]);
    sim.about_app(&sim.token).await;
    assert_holds(&team.results(Implementer)[0], "No such file");
}

#[tokio::test]
async fn a_member_sees_only_their_own_spending() {
    let (sim, model) = start_with(crate::model::Api::Chat, "price = { input = 3, output = 15 }\n").await;
    let token = sim.other_token().await;
    model.will([says("ok").using([89_900, 0, 100]), says("ok").using([900, 0, 100])]);
    sim.say("the owner's").await;
    expect(200, sim.anonymous(Method::POST, "/api/chat/events").bearer_auth(&token).json(&json!({ "text": "hi" })))
        .await;
    let spent =
        |usage: &Value| list(&usage["budgets"]).iter().map(|budget| budget["spent"].clone()).collect::<Vec<_>>();
    let theirs = expect(200, sim.anonymous(Method::GET, "/api/usage").bearer_auth(&token)).await;
    assert_eq!(spent(&theirs), [1000.0, 0.0042, 1000.0, 0.0042]);
    assert_eq!(theirs["budgets"][0]["name"], "your part of today's budget for everyone");
    assert_eq!(list(&theirs["days"]).len(), 1);
    assert_eq!(spent(&sim.json(&["usage"]).await)[0], 91_000.0);
}

#[tokio::test]
async fn a_member_sees_only_the_protocols_that_can_bind_them() {
    let (sim, _model) = start().await;
    sim.add_project(&[("a", "1\n")]).await;
    sim.ok(&["user", "add", "other"]).await;
    for (id, rest) in [
        ("all", "rules = ['x']"),
        ("theirs", "rules = ['x']\napplies_to.user = 'OTHER'"),
        ("not-ada", "[[enforce]]\ndeny.tool = 'note'\nwhen = \"event.user != 'ada'\""),
        ("ada", "rules = ['x']\napplies_to.user = 'ada'"),
        ("only-ada", "[[enforce]]\ndeny.tool = 'note'\nwhen = \"action.args.local && event.user == 'ada'\""),
        ("project", "rules = ['x']\napplies_to.project = 'app'"),
    ] {
        assert_eq!(sim.add_protocol(&format!("id = '{id}'\nname = 'n'\n{rest}")).await.code, 0);
    }
    let token = sim.other_token().await;
    let get = |route: &str| sim.anonymous(Method::GET, &format!("/api/protocols{route}")).bearer_auth(&token);
    let added = |all: Value| {
        list(&all).iter().filter(|one| one["base"] == false).map(|one| text(&one["id"]).to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(added(expect(200, get("")).await), ["all", "not-ada", "theirs"]);
    for (route, status) in [("/theirs", 200), ("/base.chat", 200), ("/ADA", 404), ("/only-ada", 404), ("/project", 404)]
    {
        expect(status, get(route)).await;
    }
    sim.ok(&["project", "share", "app", "other"]).await;
    expect(200, get("/project")).await;
    assert_eq!(added(sim.json(&["protocol", "list"]).await).len(), 6);
}
