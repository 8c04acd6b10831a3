//! Notes, documents and schedules belong to a project, and not to its slug.
