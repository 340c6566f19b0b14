/* Lossy candidates are judged by the validation loss of their model after some training, against
 * the unchanged model's. Lossless knobs do not change that, so each model is trained once. An
 * item's number is a model of its setup. */
#include "core/text/json.h"
#include "harness/tuner/stages/stages.h"

#include <math.h>

static st_status find_model(st_tuner *tuner, st_setup_state *setup, st_candidate plainest,
                            int32_t *index, st_error *error) {
    for (*index = 0; *index < setup->models.count; ++*index)
        if (st_candidate_equal(&setup->models.items[*index].plainest, &plainest))
            return ST_OK;
    st_model_variant model = {plainest, .validation_loss = NAN, .vanishing = NAN, .exploding = NAN};
    return ST_PUSH(&tuner->pool, &setup->models, model) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

st_status st_note_model(st_tuner *tuner, st_trial *trial, st_error *error) {
    st_setup_state *setup = &tuner->setups[trial->key.setup];
    const st_trial_row *row = &trial->row;
    ST_TRY(find_model(tuner, setup, st_candidate_plainest(), &trial->model, error));
    ST_TRY(find_model(tuner, setup, st_candidate_plainest_like(&trial->key.candidate),
                      &trial->model, error));
    st_model_variant *model = &setup->models.items[trial->model];
    if (row->status != ST_STATUS_OK || trial->is_unlisted)
        return ST_OK;
    model->example = model->example ? model->example : trial;
    if (!setup->example || (trial->model == 0 && setup->example->model != 0))
        setup->example = trial;
    if (trial->ran && !isnan(row->vanishing_gradient_score))
        *model = (st_model_variant){model->plainest,
                                    model->example,
                                    true,
                                    row->validation_loss,
                                    row->vanishing_gradient_score,
                                    row->exploding_gradient_score,
                                    NULL};
    return ST_OK;
}

static st_status begin_quality(st_tuner *tuner, st_error *error) {
    for (int s = 0; s < tuner->options.workloads->setups.count; s++) {
        const st_setup_state *setup = &tuner->setups[s];
        for (int32_t m = 0; setup->models.count > 1 && m < setup->models.count; m++) {
            const st_model_variant *model = &setup->models.items[m];
            if (!model->judged && (m > 0 ? model->example != NULL
                                         : st_surveyed(tuner, s)->capabilities->has_validation))
                ST_TRY(st_add_item(tuner, (st_item){.setup = s, .number = m}, error));
        }
    }
    return ST_OK;
}

/* The unchanged model is trained even if it does not fit the budget. */
static st_task describe_quality(const st_tuner *tuner, const st_item *item, int group) {
    (void)group;
    const st_trial *example = tuner->setups[item->setup].models.items[item->number].example;
    st_candidate candidate = example ? example->key.candidate : st_candidate_default();
    return st_task_for(tuner, "quality", item->setup, &candidate, NULL, tuner->survey.share_bytes,
                       json_pack("{sI}", "steps", (json_int_t)tuner->settings->quality_steps));
}

static st_status tell_quality(st_tuner *tuner, const st_item *item, int group,
                              const st_task_outcome *outcome, st_error *error) {
    (void)group;
    st_model_variant *model = &tuner->setups[item->setup].models.items[item->number];
    model->judged = true;
    if (outcome->failure.status != ST_OK) {
        model->failure =
            st_pool_format(&tuner->pool, "it cannot win, as judging its quality failed: %s",
                           outcome->failure.message);
        return model->failure ? ST_OK : ST_OUT_OF_MEMORY(error);
    }
    model->validation_loss = st_json_number_at(st_reply_of(outcome), "validation_loss");
    model->vanishing = st_json_number_at(st_reply_of(outcome), "vanishing");
    model->exploding = st_json_number_at(st_reply_of(outcome), "exploding");
    return ST_OK;
}

static void judge_trial(const st_tuner *tuner, st_trial *trial) {
    const st_model_variant *unchanged = tuner->setups[trial->key.setup].models.items;
    const st_model_variant *model = unchanged + trial->model;
    double most = tuner->settings->max_loss_increase;
    st_trial_row *row = &trial->row;
    row->validation_loss = model->validation_loss;
    row->vanishing_gradient_score = model->vanishing;
    row->exploding_gradient_score = model->exploding;
    row->loss_increase = row->validation_loss / unchanged->validation_loss - 1;
    row->excluded = trial->model > 0 && !(row->loss_increase <= most);
    if (!row->excluded)
        return;
    if (model->failure || unchanged->failure)
        row->message = model->failure ? model->failure : unchanged->failure;
    else if (isnan(most))
        row->message = "it changes the model, so it can win only with --max-loss-increase";
    else
        row->message = "its validation loss is beyond --max-loss-increase";
}

static st_status end_quality(st_tuner *tuner, st_error *error) {
    (void)error;
    for (int32_t i = 0; i < tuner->admitted.count; i++)
        judge_trial(tuner, tuner->admitted.items[i]);
    return ST_OK;
}

const st_stage st_stage_quality = {
    .activity = "training the lossy models",
    .begin = begin_quality,
    .describe = describe_quality,
    .tell = tell_quality,
    .end = end_quality,
};
