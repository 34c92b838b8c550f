// Pages come whole from the server, which escapes all text. These modules post their forms, and keep them up to date.
// None turns a string into markup: the Content-Security-Policy would not let it.

import "./forms.js";
import { follow } from "./live.js";
import { enhance } from "./page.js";

enhance(document);
follow();
