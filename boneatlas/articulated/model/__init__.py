"""The articulated atlas: bones, appearance and joints."""
