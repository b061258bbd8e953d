/* Turns a program into steps: chooses what stays in the accumulator, and gives the rest a place in memory. */
#include <stdbool.h>
#include <stdlib.h>

#include "program.h"

enum { NONE = -1 };

typedef struct {
    gibbs_step place;  /* where it is stored, if it is */
    int32_t last_read; /* the last instruction that needs it from memory, or NONE */
    int32_t op, first; /* its step, and which of its operands that takes from the accumulator */
    bool must_load, is_output;
} value;

typedef struct {
    const gibbs_program *program;
    uint32_t uniform;
    value *values;
    int32_t *spare, n_spare; /* the strips whose values have had their last use */
    gibbs_schedule *schedule;
    gibbs_step *next;
} scheduler;

static bool varies(const scheduler *s, int32_t i) { return s->program->instructions[i].inputs & ~s->uniform; }

/* The step that does the same with its operands exchanged, or NONE. */
static int32_t mirrored(int32_t op) {
    switch (op) {
    case OP_add: case OP_multiply: case OP_multiply_zero: case OP_equal: case OP_not_equal: case OP_trap_tie:
        return op;
    case OP_subtract: return OP_subtract_from;
    case OP_divide: return OP_divide_into;
    case OP_copysign: return OP_copysign_onto;
    default: return NONE;
    }
}

/* Follows the accumulator through the uniform or the varying instructions, to learn what must be stored. */
static void choose_steps(scheduler *s, bool varying) {
    int32_t held = NONE;
    for (int32_t i = 0; i < s->program->n_instructions; i++) {
        const gibbs_instruction *code = &s->program->instructions[i];
        const int arity = gibbs_operation_arities[code->op];
        if (varies(s, i) != varying || !arity) continue;
        value *made = &s->values[i];
        made->first = arity == 2 && code->operand[1] == held && mirrored(code->op) != NONE;
        made->op = made->first ? mirrored(code->op) : code->op;
        made->must_load = code->operand[made->first] != held;
        for (int k = 0; k < arity; k++)
            if (k != made->first || made->must_load) s->values[code->operand[k]].last_read = i;
        held = code->op < OP_FIRST_TRAP ? i : code->operand[made->first];
    }
}

static void emit(scheduler *s, int32_t op, gibbs_step operand) {
    if (op == OP_trap_finite && (s->next[-1].op == OP_store || s->next[-1].op == OP_output)) {
        operand = *--s->next;
        op = operand.op == OP_store ? OP_store_finite : OP_output_finite;
    }
    operand.op = (uint8_t)op;
    operand.label = (uint8_t)(2 * op + (operand.area == AREA_UNIFORM));
    *s->next++ = operand;
}

static gibbs_step buffer(int32_t index) {
    return (gibbs_step){.area = (uint8_t)(AREA_BUFFERS + index)};
}

static gibbs_step new_place(scheduler *s, bool varying) {
    if (!varying) return (gibbs_step){.area = AREA_UNIFORM, .index = s->schedule->n_uniform++};
    const int32_t index = s->n_spare ? s->spare[--s->n_spare] : s->schedule->n_strips++;
    return (gibbs_step){.area = AREA_STRIPS, .index = index};
}

static void place_leaves(scheduler *s) {
    int32_t buffer_of[GIBBS_MAX_ARGS] = {0};
    for (uint8_t position = 0; position < GIBBS_MAX_ARGS; position++) {
        if (!((s->program->inputs & ~s->uniform) >> position & 1)) continue;
        buffer_of[position] = s->schedule->n_varying;
        s->schedule->varying[s->schedule->n_varying++] = position;
    }
    for (int32_t i = 0; i < s->program->n_instructions; i++) {
        const gibbs_instruction *code = &s->program->instructions[i];
        if (gibbs_operation_arities[code->op]) continue;
        gibbs_step *place = &s->values[i].place;
        *place = varies(s, i) ? buffer(buffer_of[code->position]) : new_place(s, false);
        place->position = (uint8_t)code->position, place->constant = code->constant;
        if (!varies(s, i)) emit(s, code->op, *place);
    }
}

static void emit_outputs(scheduler *s, int32_t i) {
    for (int32_t k = 0; k < s->program->n_outputs; k++)
        if (s->program->outputs[k] == i) emit(s, OP_output, buffer(s->schedule->n_varying + k));
}

static void emit_instruction(scheduler *s, int32_t i) {
    const gibbs_instruction *code = &s->program->instructions[i];
    const int arity = gibbs_operation_arities[code->op];
    value *made = &s->values[i];
    if (made->must_load) emit(s, OP_load, s->values[code->operand[0]].place);
    if (arity == 1) emit(s, made->op, (gibbs_step){0});
    for (int k = 0; k < arity; k++) {
        value *operand = &s->values[code->operand[k]];
        if (k != made->first) emit(s, made->op, operand->place);
        if (operand->last_read == i && operand->place.area == AREA_STRIPS) {
            s->spare[s->n_spare++] = operand->place.index;
            operand->last_read = NONE;
        }
    }
    if (made->last_read != NONE || (made->is_output && !varies(s, i))) {
        made->place = new_place(s, varies(s, i));
        emit(s, OP_store, made->place);
    }
}

static void emit_steps(scheduler *s, bool varying) {
    for (int32_t i = 0; i < s->program->n_instructions; i++) {
        if (varies(s, i) != varying || !gibbs_operation_arities[s->program->instructions[i].op]) continue;
        emit_instruction(s, i);
        if (varying && s->values[i].is_output) emit_outputs(s, i);
    }
}

/* The outputs that are uniform, or are an argument itself. */
static void emit_copies(scheduler *s) {
    for (int32_t k = 0; k < s->program->n_outputs; k++) {
        const int32_t i = s->program->outputs[k];
        if (varies(s, i) && s->program->instructions[i].op != OP_input) continue;
        emit(s, OP_load, s->values[i].place);
        emit(s, OP_output, buffer(s->schedule->n_varying + k));
    }
}

static void fill_schedule(scheduler *s) {
    for (int32_t i = 0; i < s->program->n_instructions; i++) s->values[i].last_read = NONE;
    for (int32_t k = 0; k < s->program->n_outputs; k++) s->values[s->program->outputs[k]].is_output = true;
    s->schedule->n_outputs = s->program->n_outputs;
    s->next = s->schedule->once;
    choose_steps(s, false);
    choose_steps(s, true);
    place_leaves(s);
    emit_steps(s, false);
    emit(s, OP_stop, (gibbs_step){0});
    s->schedule->each = s->next;
    emit_steps(s, true);
    emit_copies(s);
    emit(s, OP_stop, (gibbs_step){0});
}

gibbs_schedule *gibbs_schedule_program(const gibbs_program *program, uint32_t uniform) {
    /* An instruction takes at most a load, two steps and a store. */
    const size_t size = (size_t)program->n_instructions, most_steps = 4 * size + 2 * program->n_outputs + 2;
    scheduler s = {.program = program,
                   .uniform = uniform,
                   .values = calloc(size, sizeof(value)),
                   .spare = calloc(size, sizeof(int32_t))};
    if (s.values && s.spare) s.schedule = calloc(1, sizeof(gibbs_schedule) + most_steps * sizeof(gibbs_step));
    if (s.schedule) fill_schedule(&s);
    free(s.values);
    free(s.spare);
    return s.schedule;
}
