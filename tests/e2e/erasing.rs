//! What a person erases is gone from every state file.
