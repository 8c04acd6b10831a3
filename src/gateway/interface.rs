//! `org.simone.Gateway1`. Tokens are made here and not over HTTP, so a token cannot make another.

use std::sync::Arc;

use zbus::{fdo::Result, message::Header};

use super::Gateway;
use crate::{
    bus::interfaces::{Report, TokenRecord},
    failure::Kind,
    name::Name,
};

pub struct Interface {
    pub gateway: Arc<Gateway>,
    pub url: String,
}

#[zbus::interface(name = "org.simone.Gateway1")]
impl Interface {
    async fn status(&self, #[zbus(header)] call: Header<'_>) -> Result<Report> {
        self.gateway.access.check(&call).await?;
        Ok(Report::new([("url", self.url.clone())], Vec::new()))
    }

    async fn create_token(&self, #[zbus(header)] call: Header<'_>, name: &str, user: &str) -> Result<String> {
        Ok(self.gateway.tokens.create(self.owner(&call, user).await?, name.parse()?).await?)
    }

    async fn list_tokens(&self, #[zbus(header)] call: Header<'_>) -> Result<Vec<TokenRecord>> {
        Ok(self.gateway.tokens.list(self.gateway.access.person(&call).await?).await?)
    }

    async fn revoke_token(&self, #[zbus(header)] call: Header<'_>, name: &str, user: &str) -> Result<()> {
        Ok(self.gateway.tokens.revoke(self.owner(&call, user).await?, name.parse()?).await?)
    }
}

impl Interface {
    async fn owner(&self, call: &Header<'_>, user: &str) -> crate::failure::Result<String> {
        let person = self.gateway.access.person(call).await?;
        if user.is_empty() || user == person.name {
            Ok(person.name)
        } else if person.administrator {
            Ok(user.parse::<Name>()?.to_string())
        } else {
            Err(Kind::Forbidden.because("only the administrator may manage another person's tokens"))
        }
    }
}
