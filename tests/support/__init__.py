"""What several test files share. Each module builds one kind of thing to test on."""
