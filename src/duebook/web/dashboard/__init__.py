"""The operator dashboard, which requires a login with the API token."""

from litestar import Router

from duebook.web.dashboard import actions, session, views

_MAX_FORM_BYTES = 256 * 1024


def create_router() -> Router:
    routes = [*views.ROUTES, *actions.ROUTES, session.log_out]
    authenticated_router = Router("/", route_handlers=routes, guards=[session.require_login])
    return Router(
        "/",
        route_handlers=[authenticated_router, session.show_login_form, session.log_in],
        exception_handlers={session.LoginRequired: session.redirect_to_login, Exception: views.show_error},
        request_max_body_size=_MAX_FORM_BYTES,
    )
