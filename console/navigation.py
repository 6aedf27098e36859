"""The sidebar and each section's tabs. A link is current on its own path and on those beneath it."""

# Group: (label, URL name, icon)
SIDEBAR = {
    "": [("Overview", "overview", "layout-dashboard"), ("Alerts", "alerts", "bell")],
    "Fleet": [("Sessions", "sessions", "box"), ("Apps", "apps", "layers"), ("Nodes", "nodes", "server")],
    "Explore": [
        ("Logs", "logs", "scroll-text"),
        ("Traces", "traces", "waypoints"),
        ("Usage", "usage", "chart-column"),
        ("Cost", "cost", "coins"),
    ],
    "Manage": [
        ("Connect", "connect", "plug"),
        ("Destinations", "destinations", "send"),
        ("Projects", "projects", "folder"),
        ("Settings", "settings", "settings"),
        ("System", "system", "activity"),
    ],
}

# Section: {label: URL name}
TABS = {
    "App": {
        "Logs": "app",
        "Metrics": "app-metrics",
        "Traces": "app-traces",
        "Instances": "app-instances",
        "Log usage": "app-usage",
        "Gateway": "app-gateway",
        "Settings": "app-settings",
    },
    "Alerts": {"Alerts": "alerts", "Rules": "alert-rules"},
    "Cost": {"Spend": "cost", "Waste": "waste"},
    "Settings": {
        "Accounts": "settings",
        "Plans": "plans",
        "Prices": "prices",
        "Operators": "operators",
        "Audit log": "admin:core_auditentry_changelist",
    },
}
