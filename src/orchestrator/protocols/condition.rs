//! A clause's `when`: an expression in CEL over `event`, `action` and `now`.

use std::{
    cell::OnceCell,
    collections::HashMap,
    fmt,
    sync::{Arc, LazyLock},
};

use cel::{Context, Env, IdedExpr, RuntimeOptions, Value, parser::PrattParser};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    bus::protocol::{ActionFacts, EventFacts},
    text,
};

const MAX_BYTES: usize = 4000;
pub const MAX_DEPTH: u16 = 32;
const MAX_ITERATIONS: u64 = 1_000_000;
pub const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

pub static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(false);
    env.add_extension(cel::extensions::strings).expect("the standard library has none of these names");
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(env)
});

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Condition {
    source: String,
    pub expression: IdedExpr,
}

impl TryFrom<String> for Condition {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("a condition has at most {MAX_BYTES} bytes"));
        }
        // The crate's other parser overflows the stack on deep brackets before its limit takes hold.
        let parsed = PrattParser::new().max_recursion_depth(MAX_DEPTH).parse(&text::composed(&source));
        let expression = parsed.map_err(|failed| match failed.errors.first() {
            Some(first) => format!("at column {} of the condition: {}", first.pos.1, text::one_line(&first.msg, 200)),
            None => "this is no condition".into(),
        })?;
        Ok(Self { source, expression })
    }
}

impl From<Condition> for String {
    fn from(condition: Condition) -> Self {
        condition.source
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::one_line(&self.source, MAX_BYTES))
    }
}

/// An action in its event, at one time.
pub struct Situation<'a> {
    pub event: &'a EventFacts,
    pub action: &'a ActionFacts,
    /// By default, the clock's.
    pub now: Option<DateTime>,
    variables: OnceCell<Context<'static, 'static>>,
}

impl<'a> Situation<'a> {
    pub fn new(event: &'a EventFacts, action: &'a ActionFacts, now: Option<DateTime>) -> Self {
        Self { event, action, now, variables: OnceCell::new() }
    }
}

pub fn time_facts(now: DateTime) -> serde_json::Value {
    let weekday = WEEKDAYS[now.weekday().to_monday_zero_offset() as usize];
    json!({
        "year": now.year(), "month": now.month(), "day": now.day(), "weekday": weekday, "hour": now.hour(),
        "minute": now.minute(), "date": now.date().to_string(), "time": now.strftime("%R").to_string(),
    })
}

/// Whole numbers become CEL's `int`, as its literals are.
fn value(json: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => Value::Null,
        Json::Bool(truth) => (*truth).into(),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or(f64::NAN).into(), Value::Int),
        Json::String(string) => text::composed(string).into_owned().into(),
        Json::Array(items) => items.iter().map(value).collect::<Vec<_>>().into(),
        Json::Object(fields) => {
            fields.iter().map(|(key, field)| (key.clone(), value(field))).collect::<HashMap<_, _>>().into()
        }
    }
}

impl Condition {
    pub fn reads(&self, variable: &str) -> bool {
        self.expression.references().has_variable(variable)
    }

    pub fn holds(&self, situation: &Situation, zone: &TimeZone) -> Result<bool, cel::ExecutionError> {
        let variables = situation.variables.get_or_init(|| {
            let mut variables = Context::with_env(ENV.clone());
            variables.add_variable_from_value("event", value(&json!(situation.event)));
            variables.add_variable_from_value("action", value(&json!(situation.action)));
            variables
        });
        let mut scope = variables.new_inner_scope();
        let now = situation.now.unwrap_or_else(|| zone.to_datetime(Timestamp::now()));
        scope.add_variable_from_value("now", value(&time_facts(now)));
        match scope.resolve(&self.expression)? {
            Value::Bool(holds) => Ok(holds),
            other => Err(cel::ExecutionError::UnexpectedType { got: other.type_of().to_string(), want: "bool".into() }),
        }
    }
}
