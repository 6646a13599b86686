"""How to generate an instance of a standard operator: functions that complete a node around a first operand."""
