//! The file with which a new capability starts. It is invalid until it has been filled in.

use crate::bus::{
    capability::{Id, Kind},
    work::Write,
};

pub fn scaffold(kind: Kind, id: &Id) -> Write {
    let start = format!("id = \"{id}\"\ndescription = \"\"\n");
    let content = match kind {
        Kind::Skill => format!("---\nname: {id}\ndescription:\n---\n"),
        Kind::Tool => format!(
            "{start}command = [\"python3\", \"run.py\"]\ntest = \"python3 test.py\"\n\n\
             [parameters]\ntype = \"object\"\nrequired = []\n\n[parameters.properties]\n"
        ),
        Kind::Worker => format!("{start}tools = []\n"),
        Kind::Mcp => format!("{start}command = []\n"),
    };
    Write { path: format!("{id}/{}", kind.manifest_file()), content }
}
