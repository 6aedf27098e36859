from pathlib import Path

from django.contrib.auth.views import LogoutView
from django.shortcuts import render
from django.urls import include, path

from console.pages import operator_page, shows_errors
from console.signin import SignIn

sign_in = shows_errors(SignIn.as_view())

urlpatterns = [
    path("login", sign_in, name="login"),
    path("admin/login/", sign_in),
    path("logout", LogoutView.as_view(), name="logout"),
    path("", operator_page(lambda request: render(request, "console/base.html")), name="overview"),
    *(
        path("", include(f"console.{topic}.urls"))
        for topic in ("agents", "traffic", "exports")
        if (Path(__file__).parent / topic / "urls.py").exists()
    ),
]
