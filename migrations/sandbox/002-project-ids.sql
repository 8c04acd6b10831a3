-- The random id by which the other services and the person's folder know a project.
ALTER TABLE projects ADD COLUMN public_id TEXT NOT NULL DEFAULT '';
UPDATE projects SET public_id = lower(hex(randomblob(16)));
CREATE UNIQUE INDEX projects_by_public_id ON projects (public_id);
