/* Views that outlive the call that took them. Inside a trace the passes know what is a view of what. Across
 * calls a view holds its base, and the two histories are kept in step here: a write through the view becomes
 * part of the base's history, and a view whose base was written takes its history afresh. */
#pragma once

#include "frontend/jit/cache.h"

/* Makes a call's new result a view of `viewed`. */
void view_link(fg_tensor *view, fg_tensor *viewed);

/* Brings the history of an outdated view up to date. Any other tensor is left alone. */
fg_status view_refresh(fg_tensor *tensor);

/* Before a call: refuses a write that is wrong because of a base that the trace cannot see. */
fg_status views_check_writes(const binding *call);

/* Before a call gives `view` the history `written`: makes a tensor with the history that its base will then
 * have. `before` is the base, or what this made for another of its views. */
fg_status view_plan_rebase(fg_tensor *view, history written, fg_tensor *before, fg_tensor **planned);

/* After that call. It cannot fail. */
void view_rebase(fg_tensor *view, const fg_tensor *planned);
