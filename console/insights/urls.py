from django.urls import path

from console.insights import alerts, cost

urlpatterns = [
    path("cost", cost.cost_page, name="cost"),
    path("cost/waste", cost.waste_page, name="waste"),
    path("settings/prices", cost.price_list, name="prices"),
    path("settings/prices/set", cost.set_price, name="set-price"),
    path("settings/prices/remove", cost.remove_price, name="remove-price"),
    path("alerts", alerts.alert_list, name="alerts"),
    path("alerts/rules", alerts.rule_list, name="alert-rules"),
    path("alerts/rules/new/<str:kind>", alerts.new_rule, name="new-rule"),
    path("alerts/rules/<str:id>", alerts.edit_rule, name="edit-rule"),
    path("alerts/rules/<str:id>/remove", alerts.remove_rule, name="remove-rule"),
    path("alerts/<str:id>", alerts.alert_subject, name="alert"),
]
