"""What a chat template does, found by rendering sample chats and reading the differences."""
