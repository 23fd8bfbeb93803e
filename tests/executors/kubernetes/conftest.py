import freezegun

# freezegun would import every lazy model of the client, which fails while `datetime` is replaced.
freezegun.configure(extend_ignore_list=["kubernetes"])
