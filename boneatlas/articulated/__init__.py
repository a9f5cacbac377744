"""The articulated atlas of Steger, Jung and Wesarg: a shape and an appearance for each bone, and joints."""
