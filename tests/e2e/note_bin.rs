//! What a model deletes or overwrites in memory can be restored.
