//! The only way from a turn to a model. It starts from a loaded bundle, so no call can precede the protocols.

use std::sync::Arc;

use super::{Orchestrator, agent::Scope, context::BYTES_PER_TOKEN, event::Event, profile::Profile, turns::Live};
use crate::{
    bus::{
        channel::Frame,
        chat::Update,
        model::{Completion, Message, Request, ToolSpec},
    },
    failure::{Kind, Result},
};

/// How often a call is made again because egress went away during it.
const MAX_RECONNECTS: usize = 3;

/// A profile's model, under the protocols of one event.
pub struct Model<'a> {
    orchestrator: &'a Orchestrator,
    profile: &'static Profile,
    event: &'a Event,
    system: String,
    tools: Vec<Arc<ToolSpec>>,
    /// Whether the card may be offered tools at all.
    pub takes_tools: bool,
    /// The bytes left for messages.
    pub room: usize,
}

impl<'a> Model<'a> {
    pub fn new(
        Scope { orchestrator, live, bundle }: Scope<'a>,
        profile: &'static Profile,
        house_rules: &str,
    ) -> Result<Self> {
        let event = &*live.event;
        let config = orchestrator.config.get();
        let (_, card) = config.models.chain(profile.name)?[0];
        if !card.tools && !profile.speaks && !profile.tools(event).is_empty() {
            return Err(Kind::Failed
                .because(format_args!("the card of the profile {} has `tools = false`", profile.name.title())));
        }
        let system = profile.system_prompt(bundle, house_rules, event);
        let offered = profile.tools(event).into_iter().filter(|tool| card.tools && bundle.denies(tool.name).is_none());
        let (tools, sizes): (Vec<_>, Vec<usize>) = offered.map(|tool| tool.spec()).unzip();
        let window = (card.context_tokens - card.output_tokens()) as usize * BYTES_PER_TOKEN;
        let room = window.saturating_sub(system.len() + sizes.iter().sum::<usize>());
        Ok(Self { orchestrator, profile, event, system, tools, takes_tools: card.tools, room })
    }

    pub async fn ask(&self, messages: Vec<Arc<Message>>, live: &Live) -> Result<Completion> {
        let request = Request {
            owner: self.event.owner.clone(),
            event: self.event.id.clone(),
            session: self.event.session.clone(),
            profile: self.profile.name,
            system: self.system.clone(),
            tools: self.tools.clone(),
            messages,
        };
        let show = |update| {
            if self.profile.speaks {
                live.show(update);
            }
        };
        let mut reconnects = 0;
        loop {
            let mut exchange = self.orchestrator.egress.start(&request).await?;
            let broken = loop {
                match exchange.next().await {
                    Ok(Frame::Update(update)) => show(update),
                    Ok(Frame::End(outcome)) => return outcome,
                    Err(broken) => break broken,
                }
            };
            reconnects += 1;
            if reconnects > MAX_RECONNECTS {
                return Err(broken);
            }
            show(Update::Reset { reason: broken.message });
        }
    }
}
