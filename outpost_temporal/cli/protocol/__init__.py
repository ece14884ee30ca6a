"""How `doctor` finds out whether an installed CLI still speaks the protocol that its adapter reads."""
