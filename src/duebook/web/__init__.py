"""The HTTP service: a JSON API, a dashboard, provider webhooks and unsubscribe pages."""

from duebook.errors import require_extra

with require_extra("server"):
    from duebook.web.app import App, create_app
    from duebook.web.server import serve

__all__ = ["App", "create_app", "serve"]
