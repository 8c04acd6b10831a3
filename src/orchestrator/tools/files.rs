//! The tools that read and edit a draft. The sandbox broker does the work.

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Performed};
use crate::{
    bus::work::{Edit, Files, GitQuery, List, Read, Search, Symbols, Work, Write},
    failure::Result,
    orchestrator::gate::Permit,
};

/// Make several edits, in one file or many, in order. If one fails, none is made.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Edits {
    edits: Vec<Edit>,
}

macro_rules! file_tools {
    ($($arguments:ty: |$it:ident| $request:expr, $subject:expr;)*) => {$(
        impl Action for $arguments {
            fn subject(&self) -> String {
                let $it = self;
                $subject
            }

            fn perform(self: Box<Self>, permit: Permit<'_>) -> BoxFuture<'_, Result<Performed>> {
                let $it = *self;
                Box::pin(perform($request, permit))
            }
        }
    )*};
}

file_tools! {
    List: |list| Files::List(list), format!("{} {}", list.path, list.glob);
    Read: |read| Files::Read(read), read.path.clone();
    Search: |search| Files::Search(search), search.pattern.clone();
    Symbols: |query| Files::Symbols(query), format!("{} {}", query.name, query.path);
    Write: |write| Files::Write(write), write.path.clone();
    Edit: |edit| Files::Edit(vec![edit]), edit.path.clone();
    Edits: |all| Files::Edit(all.edits), all.edits.iter().map(|edit| &*edit.path).collect::<Vec<_>>().join(" ");
}

async fn perform(request: Files, permit: Permit<'_>) -> Result<Performed> {
    let effect = matches!(request, Files::Write(_) | Files::Edit(_)).then(|| permit.effect());
    permit.work(Work::Files { effect, request }).await.map(Performed::Done)
}

impl Action for GitQuery {
    fn subject(&self) -> String {
        format!("{:?} {}", self.show, self.path).to_lowercase()
    }

    fn perform(self: Box<Self>, permit: Permit<'_>) -> BoxFuture<'_, Result<Performed>> {
        Box::pin(async move { permit.work(Work::Git(*self)).await.map(Performed::Done) })
    }
}
