from django.urls import path

from console.agents import connect, network, usage

urlpatterns = [
    path("usage", usage.usage_page, name="usage"),
    path("usage/calls", usage.calls_page, name="tool-calls"),
    path("usage/csv", usage.download, name="usage-csv"),
    path("network", network.network_page, name="network"),
    path("network/indicator", network.indicator, name="network-indicator"),
    path("network/providers", network.add_provider, name="add-provider"),
    path("network/providers/<int:id>/remove", network.remove_provider, name="remove-provider"),
    path("connect", connect.connect_page, name="connect"),
]
