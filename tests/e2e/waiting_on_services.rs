//! One person's large job in a service holds up nobody else.
