from datetime import timedelta

# A form is filled in a little before it is sent, so a date this recent means "now".
FORM_DELAY = timedelta(minutes=15)
