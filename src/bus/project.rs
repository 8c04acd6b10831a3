//! What tells one project from another. Its slug does not: a slug is free again once its project is removed.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    failure::{Failure, Kind},
    name::Name,
};

const ID_BYTES: usize = 16;

/// A project's id: 32 random hexadecimal digits, which no other project ever has.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ProjectId(String);

impl ProjectId {
    pub fn random() -> Result<Self, Failure> {
        let mut bytes = [0; ID_BYTES];
        getrandom::fill(&mut bytes).map_err(|error| Kind::Failed.because(error))?;
        Ok(Self(hex::encode(bytes)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ProjectId {
    type Error = Failure;

    fn try_from(id: String) -> Result<Self, Failure> {
        if id.len() != ID_BYTES * 2 || !id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
            return Err(Kind::Invalid.because("a project's id is 32 hexadecimal digits"));
        }
        Ok(Self(id))
    }
}

impl fmt::Display for ProjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl rusqlite::ToSql for ProjectId {
    fn to_sql(&self) -> rusqlite::Result<rusqlite::types::ToSqlOutput<'_>> {
        self.0.to_sql()
    }
}

impl rusqlite::types::FromSql for ProjectId {
    fn column_result(value: rusqlite::types::ValueRef<'_>) -> rusqlite::types::FromSqlResult<Self> {
        value.as_str()?.to_owned().try_into().map_err(rusqlite::types::FromSqlError::other)
    }
}

/// A project that a person can work in, with the slug by which they name it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedProject {
    pub id: ProjectId,
    pub slug: Name,
}
