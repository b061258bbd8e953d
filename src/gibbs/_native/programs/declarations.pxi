cdef extern from "program/program.h" nogil:
    enum:
        OP_input, OP_constant, OP_COUNT, OP_FIRST_TRAP, GIBBS_MAX_OUTPUTS, GIBBS_LONG_BLOCK

    const char* gibbs_operation_names[]
    const int gibbs_operation_arities[]

    ctypedef struct gibbs_instruction:
        int32_t op
        int32_t operand[3]
        int32_t position
        uint32_t inputs
        double constant

    ctypedef struct gibbs_program:
        int32_t n_instructions
        int32_t n_outputs
        uint32_t inputs
        const gibbs_instruction* instructions
        int32_t outputs[GIBBS_MAX_OUTPUTS]

    ctypedef struct gibbs_evaluation:
        int64_t n
        const void** arg
        void** output
        int64_t n_flagged
        int64_t n_overflows
        uint8_t flagged[GIBBS_LONG_BLOCK]

    ctypedef struct gibbs_schedule:
        pass

    gibbs_schedule* gibbs_schedule_program(const gibbs_program* program, uint32_t uniform)
    ctypedef void (*schedule_runner)(const gibbs_schedule*, gibbs_evaluation*) noexcept nogil
    schedule_runner gibbs_run_schedule[][2]
    void (*gibbs_run_extended[])(const gibbs_program*, gibbs_evaluation*) noexcept
