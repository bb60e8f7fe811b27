// Compiles, runs and drops methods, a few hundred a second, each with a new name. Usage: JitChurn METHODS
using System.Reflection.Emit;

Console.WriteLine("ready");
for (int number = 0; number < int.Parse(args[0]); number++)
{
    var method = new DynamicMethod($"Churned{number}", null, [typeof(int)]);
    ILGenerator il = method.GetILGenerator();
    Label loop = il.DefineLabel();
    il.MarkLabel(loop);
    il.Emit(OpCodes.Ldarg_0);
    il.Emit(OpCodes.Ldc_I4_1);
    il.Emit(OpCodes.Sub);
    il.Emit(OpCodes.Dup);
    il.Emit(OpCodes.Starg_S, (byte)0);
    il.Emit(OpCodes.Brtrue_S, loop);
    il.Emit(OpCodes.Ret);
    method.CreateDelegate<Action<int>>()(3_000_000);
    if (number % 200 == 199) GC.Collect();
}
