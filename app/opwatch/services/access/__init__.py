"""Who is acting, and which projects they may use."""
