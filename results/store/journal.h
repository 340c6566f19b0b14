/* The journal: the record of a run in progress, which a kill at any moment leaves readable. It only
 * grows, by lines that each hold a checksum and a JSON object: first a header, then news of trials
 * and gradient flows. */
#pragma once

#include "results/results.h"

#include <limits.h>

#define ST_JOURNAL_ENDING ".journal"

typedef struct {
    char text[PATH_MAX + sizeof ST_JOURNAL_ENDING];
} st_path;

/* The journal of a results file. It lies beside the file itself, so that all links to that share
 * one journal and one lock; but one that lies beside a link is used. */
st_path st_journal_path(const char *results_path);

typedef struct {
    const char *path;
    int descriptor;
    int64_t length; /* of the file, in whole lines; or of what an earlier run left there */
} st_journal;

/* Opens or creates the file and locks it against other runs. Changes nothing in it. */
st_status st_journal_open(const char *path, st_journal *journal, st_error *error);

/* Starts the file afresh, with all that the results hold. */
st_status st_journal_begin(st_journal *journal, st_results *results, st_error *error);

/* With `sync`, it is on the disk when this returns. What can be had again for nothing waits for the
 * next. The record's text must be UTF-8. */
st_status st_journal_append(st_journal *journal, const st_trial_record *record, bool sync,
                            st_error *error);
st_status st_journal_append_flow(st_journal *journal, const st_flow_row *row, st_error *error);

/* Removes the file too if it is empty, or if `remove` is set. */
void st_journal_close(st_journal *journal, bool remove);

/* True if the file starts as a journal does. */
bool st_journal_recognize(const char *path);

/* Also true for what a kill or a power cut can leave of a journal's first bytes. */
bool st_journal_is_begun(const char *path);

/* Fills empty results with every trial before the first torn or damaged line. Without a whole
 * header they stay empty. */
st_status st_journal_read(const char *path, st_results *results, st_error *error);
