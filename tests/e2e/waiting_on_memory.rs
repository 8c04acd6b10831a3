//! One person's large job in memory holds up nobody else.
