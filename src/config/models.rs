//! Model cards, and which profile uses which.

use std::{collections::BTreeMap, num::NonZeroU32};

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use toml::Spanned;
use url::Url;

use super::document::{Document, any_case, some_any_case};
use crate::{
    failure::{Kind, Result},
    money::Money,
    name::Name,
};

/// No tokenizer is at hand for every model. English has about 4 bytes a token and code about 3, so this errs on the
/// safe side; a provider that still finds a request too long makes the turn compact further.
pub const BYTES_PER_TOKEN: usize = 3;
const MIN_CONTEXT_TOKENS: u32 = 1024;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Models {
    primary: Option<Spanned<Name>>,
    backups: Vec<Spanned<Name>>,
    profiles: BTreeMap<ProfileName, Spanned<Name>>,
    cards: BTreeMap<Name, Spanned<Card>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProfileName {
    Orchestrator,
    Compaction,
    Critic,
    Triage,
    Implementer,
    TestDebug,
    CodeReview,
    Github,
    CapabilityManager,
    /// Any that was added.
    Worker,
}

impl ProfileName {
    pub fn title(self) -> &'static str {
        match self {
            Self::Orchestrator => "Orchestrator",
            Self::Compaction => "Compaction",
            Self::Critic => "Critic",
            Self::Triage => "Triage",
            Self::Implementer => "Implementer",
            Self::TestDebug => "Test/Debug",
            Self::CodeReview => "Code Review",
            Self::Github => "GitHub",
            Self::CapabilityManager => "Capability Manager",
            Self::Worker => "Worker",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    Openai,
    OpenaiResponses,
    Anthropic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Card {
    #[serde(deserialize_with = "any_case")]
    pub api: Api,
    #[serde(deserialize_with = "http_url")]
    pub base_url: Url,
    pub model: String,
    pub secret: Option<Name>,
    #[serde(deserialize_with = "context_tokens")]
    pub context_tokens: u32,
    max_output_tokens: Option<Spanned<NonZeroU32>>,
    /// False for a model that is poor with tools: it is offered none.
    #[serde(default = "yes")]
    pub tools: bool,
    #[serde(default, deserialize_with = "some_any_case")]
    pub reasoning: Option<Effort>,
    #[serde(default = "default_stall_seconds")]
    pub stall_seconds: NonZeroU32,
    price: Option<Price>,
}

/// For a million tokens.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Price {
    input: Money,
    cached: Option<Money>,
    output: Money,
}

fn yes() -> bool {
    true
}

fn default_stall_seconds() -> NonZeroU32 {
    const { NonZeroU32::new(180).unwrap() }
}

fn http_url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Url, D::Error> {
    let url =
        Url::parse(&String::deserialize(deserializer)?).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url =
        url.ok_or_else(|| D::Error::custom("expected an http or https URL, such as \"http://127.0.0.1:8080/v1\""))?;
    if url.password().is_some() || !url.username().is_empty() {
        return Err(D::Error::custom("a URL must hold no password, as every service reads this file; use `secret`"));
    }
    Ok(url)
}

fn context_tokens<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let tokens = Some(u32::deserialize(deserializer)?).filter(|&tokens| tokens >= MIN_CONTEXT_TOKENS);
    tokens.ok_or_else(|| D::Error::custom(format_args!("must be at least {MIN_CONTEXT_TOKENS}")))
}

impl Card {
    /// Millionths of a dollar for a token of fresh input, of cached input and of output.
    pub fn rates(&self) -> Option<[f64; 3]> {
        let Price { input, cached, output } = *self.price.as_ref()?;
        // Anthropic charges a quarter more for what it writes to its cache, and we ask it to write everything.
        let fresh = f64::from(input) * if self.api == Api::Anthropic { 1.25 } else { 1.0 };
        Some([fresh, cached.unwrap_or(input).into(), output.into()])
    }

    /// The limit on a reply that the card sets, if it sets one.
    pub fn output_limit(&self) -> Option<u32> {
        self.max_output_tokens.as_ref().map(|limit| limit.get_ref().get())
    }

    /// The part of the context that is kept free for the reply.
    pub fn output_tokens(&self) -> u32 {
        self.output_limit().unwrap_or((self.context_tokens / 4).min(16_384))
    }
}

impl Models {
    pub fn cards(&self) -> impl Iterator<Item = (&Name, &Card)> {
        self.cards.iter().map(|(name, card)| (name, card.get_ref()))
    }

    /// One that [`Self::chain`] has named.
    pub fn card(&self, name: &Name) -> &Card {
        self.cards[name].get_ref()
    }

    /// The cards that a profile tries, in order. Never empty.
    pub fn chain(&self, profile: ProfileName) -> Result<Vec<(&Name, &Card)>> {
        let first = self.profiles.get(&profile).or(self.primary.as_ref()).ok_or_else(|| {
            Kind::Failed.because(
                "no model is configured: run `sim-one setup`, or add a card to config.toml and run `sim-one reload`",
            )
        })?;
        let names = std::iter::once(first).chain(self.backups.iter().filter(|&backup| backup != first));
        Ok(names.map(|name| (name.get_ref(), self.card(name.get_ref()))).collect())
    }

    pub(super) fn check(&self, document: &Document) -> Result<()> {
        let mut references = (self.primary.iter().map(|name| ("models.primary", name)))
            .chain(self.backups.iter().map(|name| ("models.backups", name)))
            .chain(self.profiles.values().map(|name| ("models.profiles", name)));
        if let Some((key, name)) = references.find(|(_, name)| !self.cards.contains_key(name.get_ref())) {
            let known: Vec<&str> = self.cards.keys().map(|name| &**name).collect();
            let problem = format!("there is no card `{}`; the cards are: {}", name.get_ref(), known.join(", "));
            return Err(document.mistake(name.span(), key, problem));
        }
        for (name, spanned) in &self.cards {
            let card = spanned.get_ref();
            if self.primary.is_none() {
                let problem = format!("missing; add `primary = \"{name}\"` under [models]");
                return Err(document.mistake(spanned.span(), "models.primary", problem));
            }
            let is_for_one_token =
                |price: &Price| [price.input, price.output].iter().any(|money| (1..1000).contains(&money.0));
            if card.price.as_ref().is_some_and(is_for_one_token) {
                let key = format!("models.cards.{name}.price");
                return Err(document.mistake(spanned.span(), &key, "give it in dollars for a million tokens"));
            }
            if let Some(limit) = card.max_output_tokens.as_ref().filter(|_| card.output_tokens() >= card.context_tokens)
            {
                let key = format!("models.cards.{name}.max_output_tokens");
                return Err(document.mistake(limit.span(), &key, "must be less than context_tokens"));
            }
        }
        Ok(())
    }
}
